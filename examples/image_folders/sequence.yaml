# The same classes in two domains, each in a folder with one subfolder per class.
#
#   python examples/image_folders/make_images.py
#   python -m sweep.train seq=examples/image_folders/sequence.yaml method=lwf
name: paper-and-blackboard
shared_labels: true # a 3 on paper and a 3 on the blackboard are one class
image_size: 16
channels: 1
train_images: 50

classes: [0, 1, 2, 3]
classes_per_task: 2
tasks:
  - source: images/paper # paths are relative to this file
  - source: images/blackboard
