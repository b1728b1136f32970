description: TERL over the size of its bank.
recipe: terl-t
split: cholect45-cv
fold: 1
grid:
  terl.bank_size: [8192, 16384, 32768]
