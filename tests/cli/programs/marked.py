"""`fault` records a launch and a finding at the line that calls it, as a kernel would, but without importing torch."""

import sys

from triton_san.process.callers import user_stack
from triton_san.report.finding import Finding, Site
from triton_san.report.recorder import recorder


def fault(kind=None, argument="out_ptr"):
    frame = user_stack()[1]
    code = sys._getframe(1).f_code
    recorder.count_launch(f"{frame.function} ({frame.file}:{code.co_firstlineno})")
    if kind:
        recorder.report(
            Finding(kind, frame.function, f"a pretended {kind}", [Site("write", argument, [0] * 3, [frame])])
        )
