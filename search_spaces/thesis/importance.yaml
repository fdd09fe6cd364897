# Chapter 3 of El Khatib (2020), for sweep.reproduce. docs/reproduce.md has the format.
protocol: thesis-relu
quick: {activation: relu}
seq: c10-2
long: [c100-2, diverse-2]
methods:
  vanilla:
  l2: {l2.strength: 1e4, tuned_as: l2}
  ewc: {ewc.strength: 1e7, tuned_as: ewc}
  rwalk: {rwalk.strength: 1, tuned_as: rwalk}
  activations-average:
    activations-average.strength: 10
    tuned_as: activations-average
    long: {activations-average.strength: 100, activations-average.alpha: 0.5}
  class-separation: &separation
    method: class-separation
    class-separation.strength: 1
    tuned_as: class-separation
    long: {class-separation.alpha: 0.5}
  no supervision: {<<: *separation, class-separation.supervision: false}

tables:
  3.1:
    sequences: [c10-2, c10-k-2, k-c10-2, k-2, c100-2, diverse-2]
    forgetting:
      vanilla:             [16.9, 19.5, 19.9, 5.3, 30.6, 24.4]
      l2:                  [0.8, 8.7, 0.3, -0.1, 0.8, 6.0]
      ewc:                 [4.7, 8.8, 4.7, 4.8, 3.3, 7.0]
      rwalk:               [1.8, 8.9, 3.2, 0.0, 18.1, 10.2]
      activations-average: [4.1, 15.6, 4.8, 0.2, 5.9, 11.4]
      class-separation:    [2.2, 9.3, 6.9, 0.7, 8.1, 4.4]
  3.2:
    sequences: [c10-2, c10-k-2, k-c10-2, k-2, c100-2, diverse-2]
    intransigence:
      vanilla:             [0.7, 1.1, 0.2, 0.4, 1.8, -0.5]
      l2:                  [14.7, 20.9, 23.6, 21.9, 30.4, 22.4]
      ewc:                 [2.6, 1.9, 2.0, 1.6, 13.5, 7.7]
      rwalk:               [3.1, 2.1, 2.5, 2.1, 3.0, 0.4]
      activations-average: [4.0, 5.3, 4.0, 3.2, 12.5, 8.0]
      class-separation:    [3.1, 2.1, 2.5, 1.6, 4.5, 1.1]
  3.3:
    sequences: [c10-2, c10-k-2, k-c10-2, k-2, c100-2, diverse-2]
    # Vanilla's rows are those of Tables 3.1 and 3.2.
    forgetting:
      vanilla:          [16.9, 19.5, 19.9, 5.3, 30.6, 24.4]
      class-separation: [2.2, 9.3, 6.9, 0.7, 8.1, 4.4]
      no supervision:   [3.3, 10.0, 4.2, 0.9, 8.2, 6.4]
    intransigence:
      vanilla:          [0.7, 1.1, 0.2, 0.4, 1.8, -0.5]
      class-separation: [3.1, 2.1, 2.5, 1.6, 4.5, 1.1]
      no supervision:   [3.3, 2.4, 2.8, 2.1, 4.3, 1.2]
