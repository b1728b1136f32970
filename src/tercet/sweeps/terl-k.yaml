description: TERL over the number of positive keys.
recipe: terl-t
split: cholect45-cv
fold: 1
grid:
  terl.k: [1, 3, 5, 7, 9, 15]
