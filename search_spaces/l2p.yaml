learning_rate: {low: 1e-3, high: 1e-1, scale: log}
top: {low: 1, high: 5}
