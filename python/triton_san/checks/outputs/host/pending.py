"""Keeps track of the kernels' outputs that may still have unwritten elements."""

from collections.abc import Iterable, Sequence
from typing import Any

from triton_san.description import Description
from triton_san.hooks import hollow
from triton_san.hooks.arguments import storage_of, tensors_in
from triton_san.hooks.storages import peek
from triton_san.hooks.unwritten import find_unwritten
from triton_san.process.state import resettable

# Where the storage of each live `PendingOutput` begins, by its id. One that has been excused is not here.
outputs: dict[int, int] = resettable({})


class PendingOutput:
    """Says that a kernel was given a storage which may still have unwritten bytes. Copies of those bytes share it."""

    __slots__ = ("receiver",)

    def __init__(self, receiver: tuple[Description, str, bool], begin: int) -> None:
        self.receiver, outputs[id(self)] = receiver, begin

    def __del__(self, forget: Any = outputs.pop) -> None:  # the module's names may be gone by then
        forget(id(self), None)


def has_output(values: Iterable[Any]) -> bool:
    """Whether a kernel was given the storage of any of these tensors, and some of that is still unwritten."""
    for tensor in tensors_in(values):
        state = peek(storage := storage_of(tensor)).unwritten
        if state and id(state.output) in outputs and not hollow.is_hollow(storage) and find_unwritten(storage):
            return True
    return False


def _may_have_cost_writes(kernel: Description, fault: Any) -> bool:
    if fault.name.startswith("special") or not getattr(fault.details, "in_address", True):
        return False
    traits = kernel.sites[fault.site].traits
    return bool(traits.writes or traits.waited or fault.name == "assertion")


def excuse(kernel: Description, faults: Sequence[Any], storages: list[Any]) -> None:
    """Forgets a faulty launch's outputs. What a stray store or a stopped program leaves unwritten is that fault's."""
    if outputs and any(_may_have_cost_writes(kernel, fault) for fault in faults):
        begins = {storage.data_ptr() for storage in storages if storage is not None}
        for key in [key for key, begin in list(outputs.items()) if begin in begins]:
            outputs.pop(key, None)
