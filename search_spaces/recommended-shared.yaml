# The setting that benchmarks/shared-norms.yaml chose on validation. docs/results.md has its results.
#   python -m sweep.train config=search_spaces/recommended-shared.yaml
# It stores no images, and all tasks share one set of batch norms. It was tuned for protocol=quick.
seq: c10-k-2
protocol: quick
method: ewc+lwf
ewc: {strength: 6.2, fisher: exact}
lwf: {strength: 1.72, temperature: 2, softmax: per-head}
norm_stats: frozen
own_rate: 14
learning_rate: 1.22e-4
