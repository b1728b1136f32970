"""The training methods: their objectives and losses, distillation, head refitting and label counting."""
