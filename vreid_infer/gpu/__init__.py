"""CUDA and TensorRT serving. No module here loads a GPU library until it is used."""
