"""Operations that put values on the tape, from which Python reads them; see runtime/core/tape.cpp."""

import struct
from collections.abc import Iterable

from triton_san.abi import Urgency
from triton_san.ir.core import Builder, Value


def record(builder: Builder, marker: str, values: Iterable[Value], urgency: Urgency) -> None:
    """Records some values, and then the JSON text that tells the reader what they are."""
    for value in values:
        builder.notify("record_tile", [value], [int(urgency), value.type.lanes * value.type.size])
    text = marker.encode()
    words = [word for (word,) in struct.iter_unpack("<q", text + bytes(-len(text) % 8))]
    builder.notify("record_marker", [], [int(urgency), len(text), *words])
