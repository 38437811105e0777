"""The operators as CUDA kernels, compiled at run time."""
