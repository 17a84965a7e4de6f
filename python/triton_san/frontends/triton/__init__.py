"""Reads @triton.jit kernels: Triton's own front end runs, and its IR is parsed and translated to ours."""
