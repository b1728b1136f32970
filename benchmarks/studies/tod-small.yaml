description: tod-base, cut down for a few hundred frames and two cores.
extends: tod-base
backbone: resnet18.a1_in1k
image_size: 112
epochs: 5
batch_size: 16
drop_path: 0
freeze: 0.55
optimizer: {lr: 2.0e-3}
distill: {search: grid, teacher: {epochs: 10}}
