description: Multi-task Swin-T, with heads for the triplets and their parts.
backbone: swin_tiny_patch4_window7_224.ms_in1k
image_size: 224
epochs: 10
batch_size: 16
drop_path: 0.1
select: best
optimizer: {name: adam, lr: 1.0e-4, weight_decay: 1.0e-6, end: 0.1}
