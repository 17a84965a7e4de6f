"""Work on two streams, or on a stream and the host, that nothing orders."""

from triton_san.checks.check import Check
from triton_san.report import kinds

CHECK = Check(kinds=[kinds.STREAM_RACE], host_side="host")
