description: A small network from random weights, for the dataset of benchmarks/hard.py.
backbone: test_resnet
weights: none
image_size: 48
epochs: 10
batch_size: 32
optimizer: {name: adamw, lr: 5.0e-3, weight_decay: 0.01, warmup: 0.1, end: 0.1}
