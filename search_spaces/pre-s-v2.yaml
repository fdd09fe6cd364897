# Epochs of pre-training.
strength: {low: 4, high: 400, scale: log}
