"""Turns checkpoints into ONNX models. Needs the [export] extra."""
