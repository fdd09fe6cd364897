strength: {low: 1e-2, high: 1e3, scale: log}
alpha: {low: 0.25, high: 1}
reduction: {choices: [norm, mean]}
