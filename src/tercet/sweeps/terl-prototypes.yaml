description: TERL with each subset of the prototypes.
recipe: terl-t
split: cholect45-cv
fold: 1
grid:
  terl.prototypes:
    - []
    - [instrument]
    - [verb]
    - [target]
    - [instrument, verb]
    - [instrument, target]
    - [verb, target]
    - [instrument, verb, target]
