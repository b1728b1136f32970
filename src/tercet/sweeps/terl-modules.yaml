description: TERL's Table 2. What the tail branch, prototypes and contrast each add.
recipe: terl-t
split: cholect45-cv
fold: 1
points:
  # With every weight at 0, the baseline has the same warm-up as the other rows.
  - {name: Baseline, set: {terl.tail_weight: 0, terl.alpha: 0, terl.beta: 0}}
  - {name: TETR, set: {terl.alpha: 0, terl.beta: 0}}
  - {name: TETR + PBSE, set: {terl.alpha: 0}}
  - {name: TETR + ILCL, set: {terl.beta: 0}}
  - {name: TETR + ILCL + PBSE}
