strength: {low: 0.1, high: 100, scale: log}
