# The buffer is not searched: a larger one is always better, unless stored_bytes is an objective.
strength: {low: 4, high: 128, scale: log}
cutmix: {choices: [0, 0.5]}
