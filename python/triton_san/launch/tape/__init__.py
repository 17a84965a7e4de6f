"""Shows a kernel's values to Python: `print`, `breakpoint`, `triton_san.trace`, and following an element back.

The kernel runs natively, with all its checks, and writes values on the runtime's tape. Python reads the tape whenever
the launch pauses.
"""
