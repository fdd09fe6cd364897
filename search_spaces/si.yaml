strength: {low: 1e-2, high: 1e4, scale: log}
damping: {low: 1e-5, high: 1e-1, scale: log}
