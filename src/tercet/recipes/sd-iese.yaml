description: Self-distillation from the mean of 7 epochs of each of 3 teachers.
extends: sd-iee
distill: {strategy: iese, seeds: 3}
