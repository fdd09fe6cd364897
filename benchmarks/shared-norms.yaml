# The search that chose search_spaces/recommended-shared.yaml: no stored images, and one set of
# batch norms for all tasks. It confirms nothing, so no test image took part in the choice.
seq: c10-k-2
protocol: quick
name: shared-norms
trials: 24
ladder: 0
repeats: 12
confirm: 0
space:
  all:
    learning_rate: {low: 3e-5, high: 3e-4, scale: log}
    own_rate: {low: 3, high: 100, scale: log}
  ewc:
    strength: {low: 3, high: 3e3, scale: log}
  lwf:
    strength: {low: 0.03, high: 10, scale: log}
methods:
  vanilla: {learning_rate: 3e-4, own_rate: 1}
  ewc+lwf: {norm_stats: frozen, ewc.fisher: exact, lwf.temperature: 2, lwf.softmax: per-head}
