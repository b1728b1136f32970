extends: quick
description: The quick recipe with a loss, an objective, a sampler and a temporal model from own_method.py.
loss: own_method:focal
loss_options: {gamma: 1.0}
objective: own_method:Consistent
objective_options: {weight: 0.5}
sampler: own_method:RareFirst
head_prior: null  # It would fit the head again, with the plain loss.
temporal:
  kind: own_method:Recurrent
  window: 6
  options: {width: 64}
  select: last
  optimizer: {lr: 0.003}
