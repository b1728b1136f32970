"""Figures over a whole archive: how long, how often, in which order, and by whom."""
