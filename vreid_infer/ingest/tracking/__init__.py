"""Follows detected vehicles from frame to frame."""
