description: A pretrained ResNet-18 at 112 px that scores a triplet from its parts. Minutes on a laptop.
backbone: resnet18.a1_in1k
image_size: 112
epochs: 12
batch_size: 16
freeze: 0.55
residual: 0.1
head_prior: auto
outputs: all
optimizer: {name: adamw, lr: 3.0e-3, weight_decay: 0.05, warmup: 0.1, end: 0}
augment:
  {chance: 0.8, vertical_flip: 0.5, rotate: 45, shift: 0.1, scale: 0.35, brightness: 0.25, contrast: 0.2, saturation: 0.25, colour: 0.08}
smoothing: {seconds: 8, limit: 3}
calibrate: true
unlabelled:
  # This network would teach itself next to nothing, so the default recipe's does, on a shorter schedule.
  teacher:
    backbone: convnext_tiny.fb_in22k
    weights: pretrained
    init: null
    mean: null
    std: null
    image_size: 224
    progressive: 0.75
    epochs: 8
    batch_size: 8
    drop_path: 0.1
    optimizer: {lr: 4.0e-4, head_lr: 7.5}
