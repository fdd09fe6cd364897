strength: {low: 1e-3, high: 1e1, scale: log}
decay: {low: 1, high: 10, scale: log}
