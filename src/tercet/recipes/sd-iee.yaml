description: Self-distillation from the mean of the 7 teacher epochs around the best one.
extends: sd-fct
distill: {strategy: iee, radius: 3}
