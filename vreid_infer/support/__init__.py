"""Plumbing that knows nothing of vehicles: arrays, checks, errors, files and the operating system."""
