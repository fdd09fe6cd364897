strength: {low: 1e1, high: 1e9, scale: log}
fisher: {choices: [empirical, exact]}
