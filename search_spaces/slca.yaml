strength: {low: 1, high: 20, scale: log}
temperature: {low: 0.02, high: 0.5, scale: log}
