strength: {low: 1e-1, high: 1e5, scale: log}
