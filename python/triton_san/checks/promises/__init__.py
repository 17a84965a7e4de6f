"""A compiled kernel is launched with arguments that break what it was compiled for."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.FALSE_HINT], host_side="host")
