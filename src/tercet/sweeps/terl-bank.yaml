description: TERL over the size of its bank.
recipe: terl-t
split: cholect45-cv
fold: 1
set: {terl.memory: null}  # A short run would otherwise cut all three to one size.
grid:
  terl.bank_size: [8192, 16384, 32768]
