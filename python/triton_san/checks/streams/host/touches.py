"""The bytes that a launch really touched, by site and argument. runtime/checks/touches.h gathers them."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from triton_san.process import runtime


@dataclass(frozen=True)
class SiteTouch:
    site: int
    origin: int
    rows: Any  # an array with the begin and the end of each stretch. They rise, and don't touch


@cache
def _gather() -> Callable[[int], int]:
    function = runtime.library()["triton_san_gather_touches"]
    function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_int64]
    return function


def touches_of(launch: Callable[[], None]) -> list[SiteTouch]:
    """The caller must keep other threads from launching meanwhile."""
    _gather()(True)
    try:
        launch()
    finally:
        address = _gather()(False)
    length = ctypes.c_int64.from_address(address).value
    words, start, touches = np.frombuffer(ctypes.string_at(address, 8 * length), np.int64), 1, []
    while start < length:
        site, origin, count = words[start : start + 3].tolist()
        touches.append(SiteTouch(site, origin, words[start + 3 : start + 3 + 2 * count].reshape(count, 2)))
        start += 3 + 2 * count
    return touches
