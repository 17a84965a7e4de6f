"""Python's end of the runtime's tape; see runtime/core/tape.cpp."""

import ctypes
import json
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from triton_san.abi import RecordHeader, TapeOptions
from triton_san.launch.supervision import on_pause
from triton_san.process import runtime

_HEADER = struct.Struct(f"<{len(RecordHeader._fields)}q")

_parse = lru_cache(4096)(json.loads)


@dataclass(slots=True)
class Record:
    program: int
    marker: Any  # JSON data
    tiles: list[bytes]


class Tape:
    def __init__(self) -> None:
        self._tiles: dict[int, list[bytes]] = defaultdict(list)  # by program, those whose marker is still to come

    def take(self) -> Iterator[Record]:
        """Yields the records that have been written since the last call."""
        size = runtime.words([0])
        data = ctypes.string_at(runtime.call("take_tape", ctypes.addressof(size)), size[0])
        position = 0
        while position < len(data):
            program, is_marker, count = _HEADER.unpack_from(data, position)
            position += _HEADER.size + count
            if is_marker:
                yield Record(program, _parse(data[position - count : position]), self._tiles.pop(program, []))
            else:
                self._tiles[program].append(data[position - count : position])


@contextmanager
def recording(options: TapeOptions, read: Callable[[], None]) -> Iterator[None]:
    """A block whose launch writes on the tape. `read` is called whenever it pauses, and may resume it."""
    words, token = runtime.words(options), on_pause.set(read)
    runtime.call("open_tape", ctypes.addressof(words))
    try:
        yield
    finally:
        runtime.call("open_tape", 0)
        on_pause.reset(token)
