description: How soft labels and their students vary with the teacher's epoch, seed, rate and precision.
recipe: sd-it
similarity: true
# The paper's reference teacher. It counts epochs from 0, so its epoch 4 is 5 here.
set: {distill.from_epochs: [5], distill.teacher.seed: 1, distill.teacher.optimizer.lr: 1.0e-4}
points:
  - {name: Reference}
  - {name: Epoch 7, set: {distill.from_epochs: [7]}}
  - {name: Epoch 9, set: {distill.from_epochs: [9]}}
  - {name: Epoch 11, set: {distill.from_epochs: [11]}}
  - {name: Epoch 13, set: {distill.from_epochs: [13]}}
  - {name: Seed 2, set: {distill.teacher.seed: 2}}
  - {name: Seed 3, set: {distill.teacher.seed: 3}}
  - {name: Seed 4, set: {distill.teacher.seed: 4}}
  - {name: Seed 5, set: {distill.teacher.seed: 5}}
  - {name: Rate 2e-4, set: {distill.teacher.optimizer.lr: 2.0e-4}}
  - {name: Rate 3e-4, set: {distill.teacher.optimizer.lr: 3.0e-4}}
  - {name: Rate 4e-4, set: {distill.teacher.optimizer.lr: 4.0e-4}}
  # The paper varies the hardware; `distill.teacher.device` does that on a machine with two kinds.
  - {name: fp32, set: {distill.teacher.precision: fp32}}
  - {name: bf16, set: {distill.teacher.precision: bf16}}
