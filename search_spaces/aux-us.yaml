strength: {low: 1e0, high: 1e4, scale: log}
