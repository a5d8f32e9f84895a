"""The CUDA driver, frames in GPU memory and our kernels. No GPU library loads until it is used."""
