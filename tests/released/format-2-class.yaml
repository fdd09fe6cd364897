# The sweep in format-2-class/ was made by sweep.launch with this file. Never make it again.
name: format-2-class
seq: digits-2
protocol: {name: der-mnist, image_size: 8, mlp: [12], train_images: 30, validation_images: 10, learning_rate: 0.1}
methods: [er, derpp]
buffer: 20
trials: 2
ladder: 2
repeats: 1
confirm: 2
