"""A launch as it began: its kernel, its arguments, and copies of their memory. It keeps none of the tensors alive."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
import triton
import triton.language as tl

from triton_san.abi import Use
from triton_san.device import residence
from triton_san.hooks import hollow, lifetimes
from triton_san.hooks.copies import StorageCopy
from triton_san.hooks.unseen import unseen
from triton_san.hooks.unwritten import find_unwritten
from triton_san.host.reproducers.definitions import CannotReproduceError, Construction
from triton_san.launch.arguments import as_tensor
from triton_san.launch.events import Launch
from triton_san.process.selection import selection

SMALL_BYTES = 64 << 10  # a storage up to this size is always stored
LARGEST_COPY = 256 << 20

_OPTIONS = {"num_warps": 4, "num_ctas": 1, "num_stages": 3, "maxnreg": None, "debug": False}
_OPTIONS |= {"enable_fp_fusion": True, "launch_cooperative_grid": False, "launch_pdl": False}  # with their defaults
_WORD = 8


@dataclass(eq=False)
class SavedMemory:
    name: str
    dtype: torch.dtype
    nbytes: int
    device: str = "cuda"  # or "pinned"
    data: numpy.ndarray[Any, Any] | None = None  # its bytes
    pattern: int | None = None  # what its unwritten bytes hold, if it has any
    is_read: bool = True
    is_hollow: bool = False
    is_freed: bool = False
    pointers: dict[int, SavedAddress] = field(default_factory=dict)  # by the word that holds each


@dataclass(frozen=True)
class SavedAddress:
    memory: SavedMemory
    offset: int  # in bytes


@dataclass(frozen=True)
class SavedView:
    name: str
    memory: SavedMemory
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def _device_of(storage: Any) -> str:
    where = residence.mark_of(storage)
    if residence.is_pinned(storage):
        return "pinned"
    if not where or where.is_guess or not residence.use.by_this_test:  # a program for a CPU is moved to the GPU
        return "cuda"
    return "cpu" if where.device is None else "cuda" if where.device == selection.device else f"cuda:{where.device}"


class SavedLaunch:
    def __init__(self, launch: Launch) -> None:
        executable = launch.executable
        compiled = executable.source and executable.source.compiled
        if not compiled or not hasattr(compiled.source, "fn"):
            raise CannotReproduceError("only @triton.jit and @gluon.jit kernels get one")
        self.kernel, self.grid, self.device = compiled.source.fn, launch.grid, selection.device
        self.makes_descriptors = bool(getattr(compiled.metadata, "descriptors", 0))
        given = {name: getattr(compiled.metadata, name, default) for name, default in _OPTIONS.items()}
        self.options = {name: value for name, value in given.items() if value != _OPTIONS[name]}
        self.memories: dict[object, SavedMemory] = {}
        *uses, self._follows_tables = executable.description.uses
        storages = executable.packer.storages(launch.arguments)
        self._read = {id(one) for one, use in zip(storages, uses, strict=True) if use & ~int(Use.WRITES)}
        self._targets = [one for one in storages if one is not None] + lifetimes.with_address_taken()
        with unseen():
            # A compiled kernel's caller may leave out the constants that end the list.
            left_out = (
                compiled.source.constants.get((index,))
                for index in range(len(launch.arguments), len(self.kernel.params))
            )
            pairs = zip(self.kernel.arg_names, (*launch.arguments, *left_out), strict=False)
            self.arguments = {name: self._argument(name, value) for name, value in pairs}
        self._targets = []

    @property
    def copied_bytes(self) -> int:
        return sum(memory.nbytes for memory in self.memories.values() if memory.data is not None)

    def _argument(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            memory = self._memory(name, value.untyped_storage(), value.dtype)
            return SavedView(name, memory, value.dtype, tuple(value.shape), value.stride(), int(value.storage_offset()))
        if isinstance(value, tuple | list):
            items = [self._argument(f"{name}_{index}", item) for index, item in enumerate(value)]
            return (
                type(value)(*items) if hasattr(value, "_fields") else items if isinstance(value, list) else tuple(items)
            )
        if isinstance(value, triton.runtime.jit.TensorWrapper):
            return Construction(triton.reinterpret, {"tensor": self._argument(name, value.base), "dtype": value.dtype})
        if hasattr(value, "data_ptr"):
            return self._wrapped(name, value)
        if dataclasses.is_dataclass(value) and hasattr(value, "base"):  # a descriptor
            made = Construction.of(value)
            return Construction(made.maker, {key: self._argument(name, one) for key, one in made.arguments.items()})
        if isinstance(value, int) and self._follows_tables and not isinstance(value, tl.constexpr):
            return self._address(value) or value
        return value

    def _wrapped(self, name: str, pointer: Any) -> SavedView:
        """A library's own stand-in for a tensor becomes the rest of the storage that it points into."""
        if (tensor := as_tensor(pointer)) is None:
            raise CannotReproduceError(f"`{name}` points into no tensor that is known")
        storage, size = tensor.untyped_storage(), tensor.itemsize
        offset = (pointer.data_ptr() - storage.data_ptr()) // size
        memory = self._memory(name, storage, tensor.dtype)
        return SavedView(name, memory, tensor.dtype, (storage.nbytes() // size - offset,), (1,), offset)

    def _memory(self, name: str, storage: Any, dtype: torch.dtype) -> SavedMemory:
        key = (storage.data_ptr() or id(storage), storage.nbytes())
        if key in self.memories:
            return self.memories[key]
        if storage.device.type == "meta":
            raise CannotReproduceError(f"`{name}` has no memory")
        dtype = torch.uint8 if storage.nbytes() % dtype.itemsize else dtype
        memory = self.memories[key] = SavedMemory(name, dtype, storage.nbytes(), _device_of(storage))
        memory.is_read = id(storage) in self._read or bool(self._follows_tables)
        memory.is_hollow = hollow.is_hollow(storage)
        if not memory.is_hollow:
            memory.pattern = getattr(find_unwritten(storage), "pattern", None)
            if memory.nbytes <= (LARGEST_COPY if memory.is_read else SMALL_BYTES):
                memory.data = StorageCopy(storage, range(memory.nbytes)).data
        if memory.data is not None and self._follows_tables and not dtype.is_floating_point:
            self._find_pointers(memory, memory.data[: memory.nbytes // _WORD * _WORD].view(numpy.int64))
        return memory

    def _find_pointers(self, memory: SavedMemory, words: numpy.ndarray[Any, Any]) -> None:
        known = [one.data_ptr() for one in self._targets if one.data_ptr()] + lifetimes.freed_addresses()
        for index in numpy.flatnonzero((words >= min(known)) & (words < 1 << 47)).tolist() if known else ():
            if address := self._address(int(words[index])):
                memory.pointers[index], words[index] = address, 0

    def _address(self, address: int) -> SavedAddress | None:
        for storage in self._targets:
            if storage.data_ptr() and 0 <= (offset := address - storage.data_ptr()) < storage.nbytes():
                return SavedAddress(self._memory("pointee", storage, torch.uint8), offset)
        if not (freed := lifetimes.find_freed(address)):
            return None
        memory = SavedMemory("freed", torch.uint8, freed.size, is_read=False, is_freed=True)
        return SavedAddress(self.memories.setdefault(("freed", freed.begin), memory), address - freed.begin)
