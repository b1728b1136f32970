"""End-to-end workflows: the demo, sweeps, and packing and publishing a model."""
