# The budget is not searched: a larger one is always better, unless stored_bytes is an objective.
strength: {low: 5e-3, high: 5e1, scale: log}
label_weight: {low: 0, high: 2}
