description: The default. ConvNeXt-T that scores a triplet from its parts, sized to the dataset, causal and calibrated.
backbone: convnext_tiny.fb_in22k
image_size: 224
epochs: auto
batch_size: auto
freeze: auto
drop_path: auto
residual: auto
head_prior: auto
outputs: all
optimizer: {name: adamw, lr: auto, head_lr: auto, weight_decay: 0.05, warmup: 0.1, end: 0}
augment:
  {chance: 0.8, vertical_flip: 0.5, rotate: 45, shift: 0.1, scale: 0.35, brightness: 0.25, contrast: 0.2, saturation: 0.25, colour: 0.08}
smoothing: {seconds: 8, limit: 3}
calibrate: true
