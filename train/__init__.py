"""Training with PyTorch. Needs the [train] extra."""
