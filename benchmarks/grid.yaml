# Every setting of two methods with three options each, for benchmarks/samplers.py:
#   python -m sweep.launch config=benchmarks/grid.yaml data=DATA out=runs
seq: c10-k-2
protocol: quick
name: grid
sampler: random
trials: 1000  # more than the grid holds, so that all of it is trained
seeds: 1
confirm: 0
methods:
  ewc:
    space:
      strength: {choices: [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8]}
      fisher: fixed
      learning_rate: {choices: [1e-4, 3e-4, 1e-3]}
      norm_stats: {choices: [shared, per-task, frozen]}
  lwf:
    space:
      strength: {choices: [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]}
      temperature: {choices: [1, 2, 4, 8]}
      softmax: {choices: [per-head, joint]}
