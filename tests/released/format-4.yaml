# The sweep in format-4/ was made by sweep.launch with this file. Never make it again.
name: format-4
seq: digits-2
protocol: {name: quick, steps: 8, reference_steps: 200, learning_rate: 3e-3, image_size: 8, channels: 1, filters: 8, dense: [16, 12]}
seed: 1
trials: 2
ladder: 2
repeats: 1
confirm: 2
rank_by: single_head_accuracy
methods:
  ewc per-task: {method: ewc, norm_stats: per-task}
  class-separation:
  diverging: {method: vanilla, learning_rate: 1e30}
