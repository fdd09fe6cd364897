strength: {low: 1e-2, high: 1e4, scale: log}
