"""Training: the dataset cache, augmentation, optimisers and the training loop."""
