description: The base weights of TERL's contrastive and prototype terms, from the authors' code's to the paper's.
recipe: terl-small.yaml
split: leave-one-out
seeds: [0]
points:
  - {name: Baseline, set: {terl: null}}
  - {name: "0.01 and 0.1", set: {terl.contrast_weight: 0.01, terl.prototype_weight: 0.1}}
  - {name: "0.001 and 1", set: {terl.contrast_weight: 0.001, terl.prototype_weight: 1}}
  - {name: "0.1 and 0.1", set: {terl.contrast_weight: 0.1, terl.prototype_weight: 0.1}}
  - {name: "1 and 1", set: {terl.contrast_weight: 1, terl.prototype_weight: 1}}
