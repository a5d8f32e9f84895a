"""What runs a network: the protocol, the choice of a backend, batching, ONNX Runtime and TensorRT."""
