# The setting that beyond-thesis.yaml chose on validation. docs/results.md has its results.
#   python -m sweep.train config=search_spaces/recommended.yaml
# It stores no images, and needs the task's identity. Its strength was tuned for protocol=quick.
seq: c10-k-2
protocol: quick
method: ewc
ewc: {strength: 47.2, fisher: exact}
norm_stats: per-task-affine
learning_rate: 1.01e-4
