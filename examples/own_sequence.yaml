# Tasks of different sizes from scikit-learn's handwritten digits, which need no download.
#
#   python -m sweep.train seq=examples/own_sequence.yaml method=ewc
#
# `source` can also be a folder of images, a CSV, Parquet files or an .npz: see docs/own-images.md.
source: digits
image_size: 16
channels: 1
train_images: all

tasks:
  - {name: round, classes: [0, 6, 8]}
  - {name: straight, classes: [1, 7]}
  - {name: mixed, classes: [2, 3, 4, 5], classes_per_task: 2, class_order: seed}
  - {name: again, classes: [8, 9]} # the 8 appears again, and keeps its label
