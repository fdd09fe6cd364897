# The budget is not searched: a larger one wins, unless stored bytes are an objective.
strength: {low: 5e-3, high: 5e1, scale: log}
label_weight: {low: 0, high: 2}
