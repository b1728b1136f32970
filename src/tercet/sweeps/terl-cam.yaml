description: TERL with and without the class activation map in its tail branch.
recipe: terl-t
split: cholect45-cv
fold: 1
grid:
  terl.cam: [false, true]
