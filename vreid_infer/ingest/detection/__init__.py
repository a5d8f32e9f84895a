"""Finds vehicles in a frame with a detector that the user brings."""
