# The settings that were chosen on c10-k-2, untouched on other sequences.
seq: c10-2
protocol: quick
name: carried
seeds: 0
confirm: 10
confirm_on: [c10-2, k-c10-2]
score_halfway: false
methods:
  vanilla:
  ewc: {strength: 10.1, fisher: exact, learning_rate: 1.22e-4}
  recommended:
    {method: ewc, strength: 47.2, fisher: exact, learning_rate: 1.01e-4, norm_stats: per-task-affine}
  recommended-shared:
    method: ewc+lwf
    ewc: {strength: 6.2, fisher: exact}
    lwf: {strength: 1.72, temperature: 2, softmax: per-head}
    norm_stats: frozen
    own_rate: 14
    learning_rate: 1.22e-4
