# The budget is not searched: a larger one is always better, unless stored_bytes is an objective.
strength: {low: 1e-2, high: 1e2, scale: log}
interval: {low: 1, high: 20, scale: log}
steps: {low: 1, high: 5}
