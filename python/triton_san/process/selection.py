"""The device and the streams that each thread has chosen. The CUDA stand-in sets them, and Triton's driver asks."""

import threading
from collections.abc import Mapping

from triton_san.process.state import resettable

DEFAULT_STREAM = 0  # the handle that it has on every device


class _Selection(threading.local):
    device = 0
    streams: Mapping[int, int] = {}  # a handle for each device; replaced whole, so that it may be kept
    arch: int | None = None  # in place of `--arch`, while a kernel is compiled for another card

    def stream(self, device: int) -> int:
        return self.streams.get(device, DEFAULT_STREAM)


selection = resettable(_Selection())
