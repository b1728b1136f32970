description: TERL with Swin-T, then the offline TCN (Gui and Wang, 2024).
backbone: swin_tiny_patch4_window7_224.ms_in22k
image_size: 224
epochs: 20
epoch_share: 0.5
batch_size: 16
drop_path: 0.1
select: best
loss: asymmetric
# The authors' effective rate: 0.01, climbing to 0.04 at the end.
optimizer: {name: sgd, lr: 0.04, weight_decay: 1.0e-8, warmup: 1, start: 0.25}
augment: {vertical_flip: 0.5, rotate: 15, shift: 0, scale: 0, brightness: 0.2, saturation: 0.2, colour: 0}
terl: {alpha: 1, beta: 1, k: 7, temperature: 0.07, bank_size: 16384, momentum: 0.999}
temporal:
  kind: tcn
  causal: false
  epochs: 1000
  # 0.01, climbing to 0.1 over 200 epochs, then falling by 0.99 in each of 800.
  optimizer: {name: sgd, lr: 0.1, weight_decay: 1.0e-5, warmup: 0.2, start: 0.1, decay: exponential, end: 3.2e-4, clip: 5}
