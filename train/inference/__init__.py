"""Using PyTorch outside training: the backends for checkpoints, the GPU scan, and explanations."""
