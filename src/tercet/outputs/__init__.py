"""What a model gives for each frame. Each output owns its targets, its loss, its files and its metric."""
