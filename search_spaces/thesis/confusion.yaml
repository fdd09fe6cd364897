# Table 5.5 of El Khatib (2020), for sweep.reproduce. docs/reproduce.md has the format.
protocol: thesis-single-head
quick: {steps: 117, warmup_steps: 17}  # a seventh is warm-up, as in the thesis
seq: c10-2
methods:
  vanilla:
  open-set:
  ewc: {ewc.strength: 1e7, tuned_as: ewc}  # printed as 10e7
  ewc+open-set: {ewc.strength: 1e4, tuned_as: ewc+open-set}  # printed as 10e4

tables:
  5.5:
    sequences: [c100-4x8]
    forgetting: {vanilla: [23.1], open-set: [22.6], ewc: [5.9], ewc+open-set: [6.2]}
    confusion: {vanilla: [51.1], open-set: [40.8], ewc: [59.1], ewc+open-set: [46.5]}
    final_accuracy: {vanilla: [61.6], open-set: [59.0], ewc: [73.4], ewc+open-set: [72.2]}
    single_head_accuracy: {vanilla: [10.5], open-set: [18.2], ewc: [14.3], ewc+open-set: [25.6]}
