"""Saves work for Python's collector of cycles, whose passes are slow in a sanitizer's sparse heap."""

import atexit
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: list[int] = []  # a thread's id for each of its pauses


@contextmanager
def paused() -> Iterator[None]:
    """A context in which no garbage is looked for. Threads may overlap: the last to leave restarts the collector."""
    if not (_pausing or gc.isenabled()):
        yield
        return
    _pausing.append(threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        _pausing.remove(threading.get_ident())
        if not _pausing:
            gc.enable()


def skip_existing_objects() -> None:
    """Leaves all that exists now out of later passes, until the exit, whose last pass may have files to close."""
    gc.freeze()
    atexit.register(gc.unfreeze)


def _forget_other_threads() -> None:
    if _pausing:
        _pausing[:] = [thread for thread in _pausing if thread == threading.get_ident()]
        if not _pausing:
            gc.enable()


os.register_at_fork(after_in_child=_forget_other_threads)
