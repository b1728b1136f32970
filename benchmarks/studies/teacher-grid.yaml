description: The grid search alone, on synthetic data, for benchmarks/teacher_signals.py.
recipe: tod-small.yaml
seeds: [0, 1, 2]
set: {image_size: 48}
points:
  - {name: IT, set: {distill.strategy: it, temporal: null}}
