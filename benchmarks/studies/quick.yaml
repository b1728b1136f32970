description: The quick recipe, leaving each clip out in turn.
recipe: quick
split: leave-one-out
seeds: [0, 1]
