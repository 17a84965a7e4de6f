"""The model of CUDA devices for torch. Its tensors are real CPU tensors, which answer as if they were on a device.

It has placement, streams, graphs, random numbers and precision, and holds no check. `install.py` switches it on.
"""
