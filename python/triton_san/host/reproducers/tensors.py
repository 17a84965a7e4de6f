"""Writes the statements that make a saved launch's tensors again, and gathers the bytes that they load."""

from __future__ import annotations

import math
import re
import struct
from typing import Any

import numpy
import torch

from triton_san.host.reproducers.definitions import Code, Construction, Definitions
from triton_san.host.reproducers.saving import LARGEST_COPY, SMALL_BYTES, SavedAddress, SavedMemory, SavedView

LOADER = '''\
def load(start, end, dtype):
    """Reads bare numbers from the .bin file beside this script."""
    with open(__file__.removesuffix(".py") + ".bin", "rb") as file:
        file.seek(start)
        return torch.frombuffer(bytearray(file.read(end - start)), dtype=dtype)'''

_MOST_SPELLED = 16  # elements
_WINDOW = 4  # aligned bytes that must match the pattern, to count as unwritten


def _unwritten_elements(memory: SavedMemory) -> numpy.ndarray[Any, Any]:
    assert memory.data is not None and memory.pattern is not None
    pattern = numpy.frombuffer(struct.pack("<q", memory.pattern), numpy.uint8)
    matches = memory.data == numpy.resize(pattern, memory.nbytes)
    windows = numpy.logical_and.reduceat(matches, numpy.arange(0, memory.nbytes, _WINDOW))
    return numpy.asarray(windows.repeat(_WINDOW)[: memory.nbytes].reshape(-1, memory.dtype.itemsize).all(1))


class TensorWriter:
    """`needs_floats` says that the finding may depend on what large tensors of floats hold."""

    def __init__(self, definitions: Definitions, needs_floats: bool) -> None:
        self._definitions, self._needs_floats = definitions, needs_floats
        self.statements: list[str] = []
        self.data = bytearray()
        self.views: dict[str, str] = {}  # the variable that holds each argument
        self._memories: dict[SavedMemory, str] = {}

    def _variable(self, wanted: str) -> str:
        return self._definitions.fresh_name(re.sub(r"\W", "_", wanted))

    def _values(self, data: numpy.ndarray[Any, Any], dtype: torch.dtype) -> str:
        """Returns an expression for some bytes as a flat tensor on the host."""
        values = torch.frombuffer(bytearray(data.tobytes()), dtype=dtype)
        if len(values) <= _MOST_SPELLED and not dtype.is_complex and all(map(math.isfinite, values.tolist())):
            return f"torch.tensor({values.tolist()}, dtype={dtype})"
        self.data += data.tobytes()
        return f"load({len(self.data) - data.nbytes}, {len(self.data)}, {dtype})"

    def _make(self, name: str, memory: SavedMemory) -> list[str]:
        count, dtype, data = memory.nbytes // memory.dtype.itemsize, memory.dtype, memory.data
        device = "cpu" if memory.device == "pinned" else memory.device
        sizes = f'({count}, dtype={dtype}, device="{device}"{", pin_memory=True" * (memory.device == "pinned")})'
        unwritten = _unwritten_elements(memory) if data is not None and memory.pattern is not None else None
        is_empty = unwritten.all() if unwritten is not None else memory.pattern is not None and not memory.is_read
        if is_empty or memory.is_freed or not count:
            return [f"{name} = torch.empty{sizes}"]
        if data is None:
            remark = "a dry run has no values" if memory.is_hollow else f"over {LARGEST_COPY >> 20} MiB are not stored"
            return [f"{name} = torch.zeros{sizes}" + f"  # {remark}" * memory.is_read]
        if not data.any():
            return [f"{name} = torch.zeros{sizes}"]
        is_made = dtype.is_floating_point and memory.nbytes > SMALL_BYTES and not self._needs_floats
        made = f'torch.rand({{}}, device="{device}").to({dtype})'
        if unwritten is not None and unwritten.any():
            written = self._values(~unwritten, torch.bool)
            kept = data.reshape(count, -1)[~unwritten]
            values = made.format(len(kept)) if is_made else f'{self._values(kept, dtype)}.to("{device}")'
            return [f"{name} = torch.empty{sizes}", f'{name}[{written}.to("{device}")] = {values}']
        values = made.format(count) if is_made else f'{self._values(data, dtype)}.to("{device}")'
        return [f"{name} = {values}" + ".pin_memory()" * (memory.device == "pinned")]

    def _memory(self, memory: SavedMemory, name: str) -> str:
        if memory not in self._memories:
            name = self._memories[memory] = self._variable(name)
            self.statements += self._make(name, memory)
            words = (
                name
                if memory.dtype == torch.int64
                else f"{name}.view(torch.uint8)[:{memory.nbytes // 8 * 8}].view(torch.int64)"
            )
            for index, address in memory.pointers.items():
                self.statements.append(f"{words}[{index}] = {self._address(address)}")
        return self._memories[memory]

    def _address(self, address: SavedAddress) -> Code:
        memory = self._memory(address.memory, f"{address.memory.name}_memory")
        return Code(f"{memory}.data_ptr()" + f" + {address.offset}" * bool(address.offset))

    def _view(self, view: SavedView) -> Code:
        memory, size = view.memory, view.dtype.itemsize
        is_whole = (view.dtype, view.offset, math.prod(view.shape) * size) == (memory.dtype, 0, memory.nbytes)
        is_whole &= view.strides == tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
        if is_whole and memory not in self._memories:
            name = self._memory(memory, view.name)
            if len(view.shape) == 1:
                return Code(self.views.setdefault(view.name, name))
            shaped = f"{name}.view({view.shape})"
        else:
            flat, name = self._memory(memory, f"{memory.name}_memory"), self._variable(view.name)
            if view.dtype != memory.dtype:
                flat += f".view(-1).view(torch.uint8)[:{memory.nbytes // size * size}].view({view.dtype})"
            shaped = f"{flat}.as_strided({view.shape}, {view.strides}, {view.offset})"
            if not memory.nbytes and 0 not in view.shape:  # its storage was freed by resizing it to nothing
                self.statements.append(
                    f'{name} = torch.empty_strided({view.shape}, {view.strides}, dtype={view.dtype}, device="cuda")'
                )
                self.statements.append(f"{name}.untyped_storage().resize_(0)")
                return Code(self.views.setdefault(view.name, name))
        self.statements.append(f"{name} = {shaped}")
        self.views[view.name] = name
        return Code(name)

    def argument(self, value: Any) -> Any:
        """Returns a saved argument with code in place of each tensor and address."""
        if isinstance(value, SavedView):
            return self._view(value)
        if isinstance(value, SavedAddress):
            return self._address(value)
        if isinstance(value, Construction):
            return Construction(value.maker, {name: self.argument(one) for name, one in value.arguments.items()})
        if isinstance(value, tuple | list):
            items = list(map(self.argument, value))
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return value

    def finish(self) -> None:
        """Frees what had been freed, once everything has its address."""
        self.statements += [f"del {name}" for memory, name in self._memories.items() if memory.is_freed]
