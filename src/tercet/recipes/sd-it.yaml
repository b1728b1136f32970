description: Self-distillation from the teacher epoch that gives the best student, by grid search.
extends: sd-fct
distill: {strategy: it, search: grid}
