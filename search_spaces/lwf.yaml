strength: {low: 1e-2, high: 1e2, scale: log}
temperature: {low: 1, high: 8, scale: log}
softmax: {choices: [per-head, joint]}
