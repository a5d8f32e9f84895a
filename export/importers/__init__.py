"""Turns other projects' models into ours."""
