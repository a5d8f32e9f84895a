"""Quantisation to 8 bits, for ONNX Runtime's CPU kernels and for TensorRT."""
