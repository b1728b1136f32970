description: terl-t's frame model, cut down for a few hundred frames and two cores.
extends: terl-t
backbone: resnet18.a1_in1k
image_size: 96
epochs: 6
epoch_share: 1
drop_path: 0
freeze: 0.55
# The recipe's SGD needs tens of thousands of steps, and these runs have about 200.
optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 0.01, warmup: 0.1, start: 0, end: 0}
terl: {memory: null}
temporal: null
