strength: {low: 1e-5, high: 0.9, scale: log}
