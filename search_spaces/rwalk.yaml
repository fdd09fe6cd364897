strength: {low: 1e-2, high: 1e4, scale: log}
newest: {low: 0.01, high: 1, scale: log}
damping: {low: 1e-16, high: 1e-8, scale: log}
