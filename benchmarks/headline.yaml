# The settings that search_spaces/beyond-thesis.yaml and shared-norms.yaml chose, on 30 new seeds.
seq: c10-k-2
protocol: quick
name: headline
seed: 6  # no choice was made on these seeds
seeds: 0
confirm: 30
score_halfway: false
methods:
  vanilla:
  ewc: {strength: 10.1, fisher: exact, learning_rate: 1.22e-4}
  ewc fast: {method: ewc, strength: 8.8, fisher: exact, learning_rate: 9.47e-5, own_rate: 30}
  ewc per-task-affine slow:
    {method: ewc, strength: 464, fisher: empirical, norm_stats: per-task-affine, own_rate: 1}
  recommended:
    {method: ewc, strength: 47.2, fisher: exact, learning_rate: 1.01e-4, norm_stats: per-task-affine}
  recommended-shared:
    method: ewc+lwf
    ewc: {strength: 6.2, fisher: exact}
    lwf: {strength: 1.72, temperature: 2, softmax: per-head}
    norm_stats: frozen
    own_rate: 14
    learning_rate: 1.22e-4
