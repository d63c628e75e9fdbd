"""Networks, losses and training, in PyTorch."""
