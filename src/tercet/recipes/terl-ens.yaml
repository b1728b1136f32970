description: The mean of terl-t's and terl-b's probabilities.
extends: terl-t
members:
  - {}
  - {backbone: swin_base_patch4_window12_384.ms_in22k, image_size: 384, epoch_share: 0.25}
