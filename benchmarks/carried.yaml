# The settings that search_spaces/beyond-thesis.yaml chose on c10-k-2, untouched on other sequences.
seq: c10-2
protocol: quick
name: carried
seeds: 0
confirm: 10
confirm_on: [c10-2, k-c10-2, diverse-2]
score_halfway: false
methods:
  vanilla:
  ewc: {strength: 10.1, fisher: exact, learning_rate: 1.22e-4}
  ewc per-task:
    {method: ewc, strength: 279, fisher: exact, learning_rate: 1.25e-4, norm_stats: per-task}
  recommended:
    {method: ewc, strength: 47.2, fisher: exact, learning_rate: 1.01e-4, norm_stats: per-task-affine}
