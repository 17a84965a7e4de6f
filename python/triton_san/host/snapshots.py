"""Puts a launch's tensors back as they were, down to which of their bytes nothing had written."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from triton_san.abi import Use
from triton_san.launch import events
from triton_san.launch.arguments import as_tensor
from triton_san.process import copies, hollow, storages

_ONLY_READS = Use.READS | Use.READS_ATOMICALLY | Use.WAITS


def _storages_in(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _storages_in(argument)
        # A descriptor's base may itself be reinterpreted.
        elif (tensor := as_tensor(getattr(argument, "base", argument))) is not None:
            yield tensor.untyped_storage()


def _may_write_elsewhere(launch: events.Launch) -> bool:
    """Whether it may write through an address that it loads, or that it was given as a number."""
    *uses, unknown = launch.executable.description.uses
    pointers = zip(launch.executable.packer.tensors, uses, strict=True)
    strangers = [use for pointer, use in pointers if as_tensor(pointer.get(launch.arguments)) is None]
    return any(use & ~int(_ONLY_READS) for use in (unknown, *strangers))


class _Copy:
    def __init__(self, storage: Any) -> None:
        self.storage, self.begin, self.saved = storage, storage.data_ptr(), copies.read(storage)
        unwritten = storages.find_unwritten(storage)
        self.unwritten = unwritten and replace(unwritten)

    def restore(self) -> None:
        if (self.storage.data_ptr(), self.storage.nbytes()) != (self.begin, self.saved.size):
            return  # a hook has resized it
        copies.put_back(self.storage, self.saved)
        if self.unwritten:
            storages.restore_unwritten(self.storage, self.unwritten)


class Snapshot:
    """Copies whole storages, since a kernel may write outside the view that it was given."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._copies: dict[int, _Copy] = {}
        with torch._C.DisableTorchFunction():
            self._add(_storages_in(arguments))

    def _add(self, found: Iterable[Any]) -> None:
        for storage in found:
            if id(storage) not in self._copies and storage.data_ptr() and not hollow.holds_nothing(storage):
                self._copies[id(storage)] = _Copy(storage)

    def restore(self) -> None:
        for copy in self._copies.values():
            copy.restore()

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """Restores after the block, and that includes what its launches reach through tables of pointers."""

        def cover_tables(launch: events.Launch, proceed: events.Proceed) -> None:
            if _may_write_elsewhere(launch):
                self._add(storages.with_address_taken())
            proceed(launch)

        events.interpose(cover_tables)
        try:
            yield
        finally:
            events.withdraw(cover_tables)
            self.restore()
