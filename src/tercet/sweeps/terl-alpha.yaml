description: TERL over the weight of its contrastive term.
recipe: terl-t
split: cholect45-cv
fold: 1
grid:
  terl.alpha: [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5]
