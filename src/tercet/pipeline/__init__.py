"""The training pipeline, which runs a recipe as stages and writes the results to a run folder."""
