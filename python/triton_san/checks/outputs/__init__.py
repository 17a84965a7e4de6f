"""Torch computes on elements that nothing wrote, in a tensor that a kernel was given."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.UNWRITTEN_OUTPUT], host_side="host")
