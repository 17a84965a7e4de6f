"""Two autotune configs of a kernel give different results."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.WRONG_RESULT], host_side="host")
