"""From a recipe, through stages, to a run folder."""
