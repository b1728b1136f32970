description: TERL with Swin-B at 384 px, then the offline TCN.
extends: terl-t
backbone: swin_base_patch4_window12_384.ms_in22k
image_size: 384
epoch_share: 0.25
