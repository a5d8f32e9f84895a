"""Filling galleries from image files, stored vectors and video."""
