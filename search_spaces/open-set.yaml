strength: {low: 1e-2, high: 1e2, scale: log}
positive_weight: {low: 1, high: 100, scale: log}
