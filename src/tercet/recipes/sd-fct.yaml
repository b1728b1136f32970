description: Self-distillation from the teacher epoch with the best validation AP (Yamlahi et al., 2025).
backbone: swin_base_patch4_window7_224.ms_in22k_ft_in1k
image_size: 224
epochs: 40
batch_size: 64
drop_path: 0.1
select: best
optimizer: {name: adam, lr: 2.0e-4, weight_decay: 1.0e-6, end: 0.1}
distill:
  strategy: fct
  teacher: {epochs: 20}
