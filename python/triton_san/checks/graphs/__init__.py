"""A replay of a CUDA graph in which one of torch's operations has lost a tensor. `bounds` finds that of a kernel."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.USE_AFTER_FREE], host_side="host")
