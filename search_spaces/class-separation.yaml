strength: {low: 1e-2, high: 1e2, scale: log}
alpha: {low: 0.25, high: 1}
reduction: {choices: [norm, mean]}
supervision: {choices: [true, false]}
hidden_strength: {low: 1e-3, high: 1, scale: log, when: {supervision: true}}
