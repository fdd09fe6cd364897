# search_spaces/recommended.yaml under each choice of norm_stats. `shared` and `frozen` need no task identity.
seq: c10-k-2
protocol: quick
name: identity
seeds: 0
confirm: 10
score_halfway: false
ewc: {strength: 47.2, fisher: exact}
learning_rate: 1.01e-4
methods:
  shared: {method: ewc, norm_stats: shared}
  frozen: {method: ewc, norm_stats: frozen}
  per-task: {method: ewc, norm_stats: per-task}
  recommended: {method: ewc, norm_stats: per-task-affine}
  # Of the search's trials that need no identity, the best on validation.
  ewc+lwf frozen:
    method: ewc+lwf
    norm_stats: frozen
    learning_rate: 1.28e-4
    ewc: {strength: 19, fisher: empirical}
    lwf: {strength: 0.124, temperature: 2, softmax: per-head}
