"""An autotuned kernel's result depends on what its own trial runs leave behind."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.AUTOTUNE_RESIDUE], host_side="host")
