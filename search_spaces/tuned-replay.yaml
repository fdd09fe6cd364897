# ER and DER++ on Split MNIST with 500 stored images, tuned on the validation split.
# Each still makes one pass over the stream.
#
#     python -m sweep.launch config=search_spaces/tuned-replay.yaml data=DATA
name: tuned-replay
seq: mnist-2
protocol: der-mnist
methods: er,derpp
buffer: 500
objectives: final_accuracy
trials: 24
ladder: 4
repeats: 8
confirm: 10
space:
  all:
    learning_rate: {low: 0.003, high: 0.3, scale: log}
    replay_batch: {low: 10, high: 128, scale: log}
