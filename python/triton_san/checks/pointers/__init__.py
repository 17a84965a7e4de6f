"""A kernel is given a tensor that its device can't reach."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.HOST_POINTER], host_side="host")
