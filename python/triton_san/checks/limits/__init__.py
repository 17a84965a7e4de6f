"""Launches that a card would refuse, and with `--fit` those that other cards would."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.LAUNCH_LIMIT], host_side="host")
