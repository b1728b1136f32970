description: The two ends of Table 2 over seeds, and TERL with a bank and momentum that fit a few hundred frames.
recipe: terl-small.yaml
split: leave-one-out
seeds: [0, 1]
points:
  - {name: Baseline, set: {terl: null}}
  - {name: TETR + ILCL + PBSE}
  - {name: Short memory, set: {terl.momentum: 0.9, terl.bank_size: 256}}
