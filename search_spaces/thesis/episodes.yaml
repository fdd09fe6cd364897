# Table 5.4 of El Khatib (2020), for sweep.reproduce. docs/reproduce.md has the format.
protocol: thesis  # a guess: the thesis names none for this table
seq: c100-50
objectives: [final_accuracy, single_head_accuracy]  # one task has no forgetting
methods:
  vanilla:

tables:
  5.4:
    sequences: [c100-50, c100-20, c100-10, c100-5, c100-2, c100-100]
    final_accuracy:
      vanilla: [34.8, 43.0, 45.8, 53.0, 61.4, 32.5]  # with one task the two accuracies are equal
    single_head_accuracy:
      vanilla: [20.9, 18.1, 12.9, 8.6, 3.5, 32.5]
