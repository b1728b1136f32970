"""The one training loop, with its batches and augmentation."""
