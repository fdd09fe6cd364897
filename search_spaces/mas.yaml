strength: {low: 1e-3, high: 1e3, scale: log}
