# The sweep of `make demo`. The digits keep their own size, so a run takes about a second.
name: demo
seq: digits-2
protocol: {name: quick, image_size: 8, channels: 1, steps: 40}
