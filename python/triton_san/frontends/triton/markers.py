"""The prints by which a kernel's source speaks to Python: its `print` and `breakpoint` calls, and its steps.

A marker is a print whose prefix holds JSON. It has an `event`, and `variables` that describe the print's operands.
launch/tape/ reads them.
"""

import json
from typing import Any

from triton_san.abi import Urgency
from triton_san.ir.core import Op, Region, walk
from triton_san.ir.traits import CONTROL

MARKER_PREFIX = "triton-san marker:"

URGENCIES = {
    "enter": Urgency.VALUE,  # a function begins, with its arguments
    "set": Urgency.VALUE,
    "line": Urgency.LINE,  # a statement is about to run
    "leave": Urgency.VALUE,
    "end": Urgency.END,  # of the program
    "print": Urgency.SHOWN,
    "call": Urgency.STOP,  # of a debugger, or of other Python code
}


def prefix_of(event: str, **facts: Any) -> str:
    return f"{MARKER_PREFIX}{event} {json.dumps({'event': event, **facts})}"


def has_event(module_text: str, event: str) -> bool:
    return f"{MARKER_PREFIX}{event} " in module_text


def _event_of(op: Op) -> str | None:
    prefix = op.attributes["prefix"] if op.name == "tile.print" else ""
    return prefix.removeprefix(MARKER_PREFIX).partition(" ")[0] if prefix.startswith(MARKER_PREFIX) else None


def read_markers(body: Region) -> None:
    """Gives each marker its `marker` and `urgency`. A combiner runs for each lane, so it keeps only its prints."""
    for op in walk(body):
        if event := _event_of(op):
            op.attributes.update(marker=op.attributes["prefix"].split(" ", 2)[2], urgency=URGENCIES[event])
        elif op.regions and op.name not in CONTROL:
            inner = (region for nested in walk(op.regions[0]) for region in nested.regions)
            for block in [block for region in (op.regions[0], *inner) for block in region]:
                block.ops = [one for one in block.ops if _event_of(one) in (None, "print")]
