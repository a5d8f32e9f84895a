"""Labelled images: manifests, folders of vehicles and the public benchmarks."""
