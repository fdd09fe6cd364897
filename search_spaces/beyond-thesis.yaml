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
  # The goal is measured from vanilla as the protocol trains it.
  vanilla: {learning_rate: 3e-4}

  # The thesis's own, with shared statistics. Its tables find aux-s and pre-training no better
  # than vanilla.
  l2:
  ewc:
  rwalk:
  activations-average:
  class-separation:
  lwf:
  aux-us:
  ewc+replay: {replay.strength: 1, replay.interval: 1, replay.steps: 1}  # stores 1% of the images

  # These need the task's identity.
  ewc per-task: {method: ewc, norm_stats: per-task}
  ewc per-task-affine: {method: ewc, norm_stats: per-task-affine}
  ewc+lwf:
    lwf.temperature: 2
    lwf.softmax: per-head
    space:
      norm_stats: {choices: [shared, frozen, per-task, per-task-affine]}
