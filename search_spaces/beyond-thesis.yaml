# A search for a setting that stores no images and beats the thesis's methods on c10-k-2:
#   python -m sweep.launch config=search_spaces/beyond-thesis.yaml
# Every method gets the same number of trials and the same range of learning rates.
seq: c10-k-2
protocol: quick
name: beyond-thesis
trials: 12
ladder: 4
seeds: 2
confirm: 10
confirm_points: 1
score_halfway: false
space:
  all:
    learning_rate: {low: 3e-5, high: 1e-3, scale: log}
  ewc:
    strength: {low: 1e0, high: 1e4, scale: log}  # beyond this, EWC hardly learns under quick
methods:
  # The baseline: vanilla at the learning rate of the protocol.
  vanilla: {learning_rate: 3e-4}

  # The thesis's methods, with shared statistics. In its tables, aux-s and pre-training are no
  # better than vanilla, so they are left out.
  l2:
  ewc:
  rwalk:
  activations-average:
  class-separation:
  lwf:
  aux-us:
  ewc+replay: {replay.strength: 1, replay.interval: 1, replay.steps: 1}  # stores 1% of the images
  ewc fast: {method: ewc, own_rate: 30}

  # These need the task's identity.
  ewc per-task: {method: ewc, norm_stats: per-task}
  ewc per-task-affine: {method: ewc, norm_stats: per-task-affine}
  ewc per-task-affine slow: {method: ewc, norm_stats: per-task-affine, own_rate: 1}
  ewc+lwf:
    lwf.temperature: 2
    lwf.softmax: per-head
    space:
      norm_stats: {choices: [shared, frozen, per-task, per-task-affine]}
