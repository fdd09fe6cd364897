# Chapter 4 and section 5.1 of El Khatib (2020), for sweep.reproduce. docs/reproduce.md has the format.
protocol: thesis
seq: c10-2
methods:
  vanilla:
  l2: {l2.strength: 1e3, tuned_as: l2}
  ewc: {ewc.strength: 1e7, tuned_as: ewc}
  rwalk: {rwalk.strength: 1, tuned_as: rwalk}
  lwf: {lwf.strength: 1, tuned_as: lwf}
  aux-us: {aux-us.strength: 1e3, tuned_as: aux-us}
  aux-s: {aux-s.strength: 1e-3, tuned_as: aux-s}
  pre-us:
  pre-s-v1:
  pre-s-v2:
  replay 1%: &one {method: replay, replay.budget: 1, replay.interval: 1, replay.steps: 1}
  replay 5%: &five {method: replay, replay.budget: 5, replay.interval: 10, replay.steps: 5}
  ewc+replay 1%: &ewc-one {<<: *one, method: ewc+replay, ewc.strength: 1e7, tuned_as: ewc}
  ewc+replay 5%: {<<: *five, method: ewc+replay, ewc.strength: 1e7, tuned_as: ewc}
  lwf+replay 1%: &lwf-one {<<: *one, method: lwf+replay, lwf.strength: 1, tuned_as: lwf}
  lwf+replay 5%: {<<: *five, method: lwf+replay, lwf.strength: 1, tuned_as: lwf}
  # Our controls, which the thesis does not have: the memory only refreshes batch-norm statistics.
  ewc+statistics 1%: {<<: *ewc-one, replay.update: false}
  lwf+statistics 1%: {<<: *lwf-one, replay.update: false}

tables:
  4.1:
    sequences: [c10-2, c10-k, c10-k-2, k-c10-2, sv-m, c100-20, c100-5]
    forgetting:
      vanilla:  [15.3, 30.3, 17.5, 16.6, 36.5, 33.5, 44.1]
      l2:       [0.7, 13.1, 8.3, 0.4, 24.1, 0.3, 2.1]
      ewc:      [2.8, 18.6, 8.0, 3.3, 32.0, 0.2, 2.2]
      rwalk:    [2.7, 18.2, 9.2, 3.6, 29.2, 11.0, 22.2]
      lwf:      [0.4, 16.1, 12.1, 9.3, 22.5, 6.5, 4.1]
      aux-us:   [2.6, 10.6, 7.4, 5.5, 4.0, 4.3, 14.7]
      aux-s:    [8.8, 27.1, 18.9, 15.0, 36.1, 34.3, 42.8]
      pre-us:   [14.3, 26.9, 16.4, 16.4, 42.7, 31.7, 41.2]
      pre-s-v1: [14.9, 28.7, 19.7, 15.6, 43.1, 30.8, 44.7]
      pre-s-v2: [11.4, 24.3, 18.2, 16.9, 40.6, 28.4, 39.7]
  4.2:
    sequences: [c10-2, c10-k, c10-k-2, k-c10-2, sv-m, c100-20, c100-5]
    intransigence:
      vanilla:  [0.7, -3.1, -0.6, -0.1, -3.2, -5.7, -4.5]
      l2:       [14.3, 20.4, 19.2, 22.1, 5.6, 12.4, 25.7]
      ewc:      [2.2, -1.3, 0.4, 0.9, -2.6, 11.9, 13.2]
      rwalk:    [2.8, 1.1, 0.4, 0.7, -2.0, 1.6, -0.1]
      lwf:      [1.2, -2.7, -0.7, -0.2, -2.8, -5.7, -4.4]
      aux-us:   [3.7, 18.5, 1.8, 2.3, 25.1, 19.4, 5.3]
      aux-s:    [1.2, -2.8, -0.7, -0.6, -2.7, -5.9, -4.6]
      pre-us:   [0.8, -2.1, -0.1, -0.2, -3.1, -5.9, -4.6]
      pre-s-v1: [0.7, -1.9, -0.1, -0.6, -0.3, -3.1, -3.7]
      pre-s-v2: [1.2, -0.3, 0.1, 0.1, 1.0, -2.5, -3.0]
  5.1:
    sequences: [c10-2, stl-c10, c10-k, sv-m]
    forgetting:
      vanilla: [12.5, 10.4, 29.0, 39.1]
      lwf:     [0.6, 0.5, 18.3, 19.0]
  5.2:
    sequences: [k-m-f, c10-k, c10-2, sv-m]
    forgetting:
      vanilla:       [21.9, 29.1, 12.5, 39.1]
      replay 1%:     [14.6, 17.8, 10.7, 23.7]
      replay 5%:     [6.7, 12.9, 5.2, 17.5]
      ewc:           [4.4, 16.5, 3.7, 29.5]
      ewc+replay 1%: [1.7, 6.6, 2.2, 11.7]
      ewc+replay 5%: [1.9, 7.6, 1.5, 12.8]
      lwf:           [2.3, 18.3, 0.6, 19.0]
      lwf+replay 1%: [2.7, 11.9, 2.1, 15.0]
      lwf+replay 5%: [2.5, 7.8, 0.7, 8.4]
      ewc+statistics 1%:
      lwf+statistics 1%:
  5.3:
    sequences: [k-m-f, c10-k, c10-2, sv-m]
    intransigence:
      vanilla:       [-1.5, -2.3, 0.4, -2.5]
      replay 1%:     [-1.0, 0.3, 1.2, -1.9]
      replay 5%:     [-1.0, -0.6, 0.7, -1.8]
      ewc:           [0.9, -0.6, 1.9, -2.0]
      ewc+replay 1%: [1.2, 0.0, 2.7, -1.7]
      ewc+replay 5%: [6.1, 0.7, 2.9, -1.8]
      lwf:           [-1.3, -1.7, 0.5, -2.1]
      lwf+replay 1%: [-1.0, -0.7, 1.9, -1.8]
      lwf+replay 5%: [-0.8, -0.5, 1.4, -2.0]
      ewc+statistics 1%:
      lwf+statistics 1%:

figures:
  # The thesis gives no numbers for these curves, so its points are taken from the two tables.
  4.9: {seq: c10-k-2, methods: [vanilla, l2, ewc, aux-us], tables: [4.1, 4.2]}
