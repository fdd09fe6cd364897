# The projections are not searched: more are better, and slower.
strength: {low: 1e2, high: 1e8, scale: log}
