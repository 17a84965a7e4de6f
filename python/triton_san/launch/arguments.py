"""Flattens a launch's Python arguments as Triton flattens the kernel's parameters, and packs them into words."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_float, c_uint32
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import torch

from triton_san.abi import TensorHeader, Use
from triton_san.description import Description
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.hooks import lifetimes
from triton_san.hooks.storages import ATTRIBUTE, BLANK
from triton_san.hooks.unwritten import (
    find_unwritten,
)
from triton_san.ir.types import FLOAT_FORMATS
from triton_san.launch import events

READS_OLD_VALUES = ~int(Use.WRITES)
_LOADS = int(Use.READS | Use.READS_ATOMICALLY)
WRITING = int(Use.WRITES | Use.WRITES_ATOMICALLY | Use.COUNTS_32 | Use.COUNTS_64)
_ALL_BITS = (1 << 64) - 1
_UNBOUNDED = TensorHeader(0, _ALL_BITS, 0, 0, 0, 1, 0)  # for a pointer that is no tensor

_data_pointer = torch._C.TensorBase.data_ptr  # the program's own calls are watched, and ours are not
_without_interception, _Tensor = torch._C.DisableTorchFunction, torch.Tensor

Getter = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # as in Triton's signatures, such as "*fp32"
    get: Getter


def _then(get: Getter, *steps: Callable[[Any], Any]) -> Getter:
    return lambda arguments: reduce(lambda value, step: step(value), steps, get(arguments))


def _descriptor_parts(name: str, type: str, get: Getter, has_rounding: bool) -> Iterator[Parameter]:
    """Once descriptors are rewritten to pointers, a kernel takes shape and strides twice."""
    element, _, block = type.partition("<")[2].partition("[")
    rank = block.partition("]")[0].count(",") + 1
    sizes = [
        Parameter(f"{name}.{field}[{axis}]", "i64", _then(get, attrgetter(field), itemgetter(axis)))
        for field in ("shape", "strides")
        for axis in range(rank)
    ]
    yield Parameter(name, f"*{element}", _then(get, attrgetter("base")))
    yield from sizes
    yield Parameter(f"{name}.padding", "u1", lambda args: get(args).padding == "nan")
    if has_rounding:
        yield Parameter(f"{name}.round_f32_to_tf32", "u1", _then(get, attrgetter("round_f32_to_tf32")))
    yield from sizes


def flatten(source: Any, count: int) -> list[Parameter]:
    """The `count` parameters of the compiled kernel."""
    constants = getattr(source, "constants", {})

    def visit(name: str, type: Any, path: tuple[int, ...], get: Getter, has_rounding: bool) -> Iterator[Parameter]:
        if path in constants or type == "constexpr":
            return
        if isinstance(type, tuple):
            labels = [f".{field}" for field in getattr(type, "_fields", ())] or [f"[{i}]" for i in range(len(type))]
            for i, (label, inner) in enumerate(zip(labels, type, strict=True)):
                yield from visit(name + label, inner, (*path, i), _then(get, itemgetter(i)), has_rounding)
        elif type.startswith("tensordesc"):
            yield from _descriptor_parts(name, type, get, has_rounding)
        else:
            yield Parameter(name, type, get)

    names = source.fn.arg_names if hasattr(source, "fn") else list(source.signature)
    for has_rounding in (False, True):
        parameters = [
            parameter
            for index, name in enumerate(names)
            for parameter in visit(
                str(name), source.signature.get(name, "constexpr"), (index,), itemgetter(index), has_rounding
            )
        ]
        if len(parameters) == count:
            return parameters
    raise TypeError(f"triton-san cannot match the signature {source.signature} to the kernel's {count} parameters")


def as_tensor(argument: Any) -> torch.Tensor | None:
    """Sees through `triton.reinterpret` and a library's own wrapper. None for a pointer whose bounds are unknown."""
    tensor = argument if isinstance(argument, torch.Tensor) else getattr(argument, "base", None)
    return tensor if isinstance(tensor, torch.Tensor) else _wrapped_storage(argument)


def _wrapped_storage(pointer: Any) -> torch.Tensor | None:
    """The whole storage of the tensor that a wrapper holds and points into, as its view may be another."""
    with _without_interception():
        for held in getattr(pointer, "__dict__", {}).values() if hasattr(pointer, "data_ptr") else ():
            if isinstance(held, torch.Tensor) and held.is_cpu and held.layout == torch.strided:
                storage = held.untyped_storage()
                if 0 <= pointer.data_ptr() - storage.data_ptr() < storage.nbytes():
                    dtype = pointer.dtype if isinstance(pointer.dtype, torch.dtype) else held.dtype
                    return held.new_empty(0, dtype=dtype).set_(storage)
    return None


def _bits_of_integer(number: Any) -> int:
    return int(number) & _ALL_BITS


def _encoder_for(element: str) -> Callable[[Any], int] | None:
    """What turns a scalar into a word. None for a pointer."""
    if element == "ptr":
        return None
    if element not in FLOAT_FORMATS:
        return _bits_of_integer
    if element == "f64":
        return lambda number: struct.unpack("<Q", struct.pack("<d", number))[0]
    if element == "f32":
        return lambda number: c_uint32.from_buffer(c_float(number)).value
    if element == "bf16":  # Triton's launcher cuts the bits off, and doesn't round
        return lambda number: c_uint32.from_buffer(c_float(number)).value >> 16
    return lambda number: int(torch.tensor(float(number), dtype=torch.float16).view(torch.int16)) & 0xFFFF


def _address_of(pointer: Any) -> int:
    return pointer.data_ptr() if hasattr(pointer, "data_ptr") else _bits_of_integer(pointer or 0)


def tensor_facts(name: str, argument: Any) -> TensorFacts:
    tensor = as_tensor(argument)
    if tensor is None:
        return TensorFacts(name)
    with torch._C.DisableTorchFunction():
        storage, size = tensor.untyped_storage(), tensor.element_size()
        begin = storage.data_ptr()
        return TensorFacts(
            name,
            str(argument.dtype).removeprefix("torch."),
            tuple(tensor.shape),
            tensor.stride(),
            size,
            begin + tensor.storage_offset() * size,
            range(begin, begin + (begin and storage.nbytes())),
            lifetimes.allocated_at(storage),
            lifetimes.freed_lifetime(storage),
            stand_in=""
            if storage.device.type != "meta"
            else "meta"
            if type(tensor).__name__ != "FakeTensor"
            else "fake",
        )


class Packer:
    """Turns the arguments of one kernel's launches into the words that the runtime takes."""

    def __init__(self, parameters: list[Parameter], description: Description, follows_unwritten: bool) -> None:
        self.tensors = [
            parameter for parameter, element in zip(parameters, description.parameters, strict=True) if element == "ptr"
        ]
        self.written = [tensor for tensor, use in zip(self.tensors, description.uses, strict=False) if use & WRITING]
        pointers = (
            (origin, use, (description, tensor.name, bool(use & WRITING)) if follows_unwritten else None)
            for origin, (tensor, use) in enumerate(zip(self.tensors, description.uses, strict=False))
        )
        self._steps = [
            (parameter.get, _encoder_for(element), *(next(pointers) if element == "ptr" else (0, 0, None)))
            for parameter, element in zip(parameters, description.parameters, strict=True)
        ]

    def pack(self, arguments: Sequence[Any]) -> tuple[list[int], tuple[int, ...]]:
        """The words that follow the `LaunchHeader`, and the origins that hold unwritten values.

        This is much of a tiny launch's time, so it calls as little as it can.
        """
        values: list[int] = []
        tensors: list[int] = []
        unwritten: tuple[int, ...] = ()
        with _without_interception():
            for get, to_bits, origin, use, receiver in self._steps:
                argument = get(arguments)
                if to_bits:
                    values.append(to_bits(argument))
                    continue
                tensor = argument if type(argument) is _Tensor else as_tensor(argument)
                if tensor is None:
                    values.append(_address_of(argument))
                    tensors += _UNBOUNDED
                    continue
                storage, data = tensor.untyped_storage(), _data_pointer(tensor)
                values.append(data if tensor is argument else argument.data_ptr())
                pattern = window = 0
                if receiver and getattr(storage, ATTRIBUTE, BLANK).unwritten:
                    for listener in events.unwritten_given.listeners:
                        listener(*receiver, storage)
                    if use & READS_OLD_VALUES and (state := find_unwritten(storage)):
                        pattern, window = state.pattern & _ALL_BITS, state.window
                        unwritten += (origin,) if use & _LOADS else ()
                begin = storage.data_ptr()
                tensors += begin, begin and storage.nbytes(), pattern, window, data, tensor.itemsize  # a TensorHeader
                if tensor.is_contiguous():
                    tensors += 1, tensor.numel(), 1
                else:
                    tensors += tensor.ndim, *chain(*zip(tensor.shape, tensor.stride(), strict=True))
        return values + tensors, unwritten

    def tensors_of(self, arguments: Sequence[Any]) -> list[Any]:
        """The tensor of each pointer, or None if it is no tensor."""
        return [as_tensor(parameter.get(arguments)) for parameter in self.tensors]

    def storages(self, arguments: Sequence[Any]) -> list[Any]:
        """The storage of each pointer, or None if it is no tensor."""
        with _without_interception():
            return [None if tensor is None else tensor.untyped_storage() for tensor in self.tensors_of(arguments)]
