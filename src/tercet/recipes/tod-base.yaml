description: sd-iese, then causal temporal decoders over 4, 6 and 9 frames.
extends: sd-iese
temporal:
  kind: decoder
  windows: [4, 6, 9]
  epochs: 10
  optimizer: {name: adamw, lr: 2.0e-4, weight_decay: 0.01, warmup: 0.05, end: 0.1}
