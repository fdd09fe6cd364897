strength: {low: 1e-1, high: 1e7, scale: log}
decay: {low: 0.5, high: 1}
