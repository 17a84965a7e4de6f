"""A CPU backend for the stock Triton wheel: compiling, loading and launching kernels."""
