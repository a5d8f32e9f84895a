"""What a model is: its record, its file formats, and the models that have names."""
