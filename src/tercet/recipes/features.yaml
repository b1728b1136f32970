description: A small causal TCN on your own per-frame features, for a dataset with features/ in place of videos/.
backbone: features
weights: none
residual: 0.5
temporal:
  kind: tcn
  causal: true
  stages: 2
  layers: 6
  width: 64
  epochs: 60
  optimizer: {name: adamw, lr: 2.0e-3, weight_decay: 0.01, warmup: 0.1, end: 0}
