"""Trials: launches that the program did not ask for, such as an autotuner's, and that are undone afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from triton_san.abi import Use
from triton_san.hooks import hollow, lifetimes
from triton_san.hooks.arguments import map_leaves
from triton_san.hooks.copies import StorageCopy
from triton_san.launch import events
from triton_san.launch.arguments import as_tensor
from triton_san.launch.events import Launch, LaunchStage, Proceed
from triton_san.launch.tuning import naming

_ONLY_READS = Use.READS | Use.READS_ATOMICALLY | Use.WAITS


in_trial: ContextVar[bool] = ContextVar("in_trial", default=False)  # whether what happens now will be undone


def _may_write_elsewhere(launch: Launch) -> bool:
    """Whether it may write through an address that it loads, or that it was given as a number."""
    *uses, unknown = launch.executable.description.uses
    strangers = [use for tensor, use in zip(launch.tensors(), uses, strict=True) if tensor is None]
    return any(use & ~int(_ONLY_READS) for use in (unknown, *strangers))


class Snapshot:
    """Copies of the storages of some arguments. They are whole, since a kernel may write outside its view."""

    def __init__(self, arguments: Iterable[Any] = (), storages: Iterable[Any] = ()) -> None:
        self.copies: dict[int, tuple[Any, StorageCopy]] = {}  # by a storage's id
        with torch._C.DisableTorchFunction():
            map_leaves(self._add_argument, list(arguments))
        for storage in storages:
            self._add(storage)

    def _add_argument(self, argument: Any) -> None:
        # A descriptor's base may itself be reinterpreted.
        if (tensor := as_tensor(getattr(argument, "base", argument))) is not None:
            self._add(tensor.untyped_storage())

    def _add(self, storage: Any) -> None:
        if id(storage) not in self.copies and storage.data_ptr() and not hollow.holds_nothing(storage):
            self.copies[id(storage)] = storage, StorageCopy(storage)

    def copy_of(self, storage: Any) -> StorageCopy:
        return self.copies[id(storage)][1]

    def restore(self) -> None:
        for storage, copy in self.copies.values():
            copy.put_back(storage)

    @contextmanager
    def trial(self, config: str | None = None) -> Iterator[None]:
        """Runs a block as a trial: its findings name the config, and what its launches wrote is put back.

        That includes what they reach through tables of pointers.
        """

        def cover_tables(launch: Launch, proceed: Proceed) -> None:
            for storage in lifetimes.with_address_taken() if _may_write_elsewhere(launch) else ():
                self._add(storage)
            proceed(launch)

        events.interpose(LaunchStage.TRIALS, cover_tables)
        token = in_trial.set(True)
        try:
            with naming(config):
                yield
        finally:
            in_trial.reset(token)
            events.withdraw(cover_tables)
            self.restore()
