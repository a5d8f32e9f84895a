"""Turns models into ONNX, TensorRT engines and what their hosts load."""
