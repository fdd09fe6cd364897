# The sweep in format-1/ was made by sweep.launch with this file. Never make it again.
name: format-1
seq: digits-2
protocol: {name: quick, steps: 8, learning_rate: 3e-3, image_size: 8, channels: 1, filters: 4, dense: [8, 4]}
trials: 2
ladder: 2
confirm: 2
confirm_points: 1
methods:
  ewc per-task: {method: ewc, norm_stats: per-task}
  class-separation:
  diverging: {method: vanilla, learning_rate: 1e30}
