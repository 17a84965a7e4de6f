"""A kernel changes a tensor that an autograd node has saved, and later uses."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.SAVED_TENSOR_WRITE], host_side="host")
