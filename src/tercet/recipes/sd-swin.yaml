description: The 2023 ensemble of three students (Swin-B, Swin-B with phases, Swin-L).
extends: sd-fct
average: logits
members:
  - {}
  - {phase: true}
  - {backbone: swin_large_patch4_window7_224.ms_in22k_ft_in1k}
