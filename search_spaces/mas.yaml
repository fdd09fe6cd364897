strength: {low: 1e-3, high: 1e5, scale: log}
