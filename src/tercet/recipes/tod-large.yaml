description: The mean of tod-base with Swin-B and with Swin-L.
extends: tod-base
members:
  - {}
  - {backbone: swin_large_patch4_window7_224.ms_in22k_ft_in1k}
