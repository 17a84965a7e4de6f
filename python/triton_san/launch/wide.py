"""Runs the wide variant of a kernel, on float64 copies of a launch's tensors. Call it with torch functions off."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch

from triton_san.abi import Tool
from triton_san.compile import keys, pipeline, rounding, widening
from triton_san.diagnosis.dataflow import record_results
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.ir.core import Kernel
from triton_san.launch.arguments import WRITING, Parameter, as_tensor
from triton_san.launch.authors import noting_authors
from triton_san.launch.events import Grid, Launch
from triton_san.launch.execution import Executable
from triton_san.launch.supervision import PartialRun
from triton_san.target import EXACT

_PATIENCE, _LEAST_SECONDS = 50, 10  # a wide launch that takes this many times as long as the real one is ended


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def flat(storage: Any, dtype: torch.dtype) -> torch.Tensor:
    """Returns a tensor that spans a storage."""
    return torch.empty(0, dtype=dtype).set_(storage, 0, (storage.nbytes() // dtype.itemsize,), (1,))


def view_like(values: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Returns the view of some flat values that `tensor` is of its own storage."""
    return values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclass(frozen=True)
class WideMemory:
    """What stands for one storage in a wide launch."""

    values: torch.Tensor  # flat, and float64 if the storage has floats
    authors: torch.Tensor | None = None  # a tag for each value, if they are wanted; see authors.py


@dataclass(frozen=True)
class WideCall:
    """A launch's flat arguments. A tensor is only described, so this keeps no memory alive."""

    kernel: WideKernel
    grid: Grid
    values: list[Any]  # by parameter; for a tensor, its shape, strides and offset
    patience: float = _LEAST_SECONDS

    def timed(self, seconds: float) -> WideCall:
        """The same call, with a time limit that suits how long the real launch took."""
        return replace(self, patience=max(_PATIENCE * seconds, _LEAST_SECONDS))

    def arguments(self, memory: Sequence[WideMemory | None]) -> list[Any]:
        values = list(self.values)
        for place, one in zip(self.kernel.pointers, memory, strict=True):
            values[place] = one.values.as_strided(*values[place]) if one else 0
        return values

    def run(self, memory: Sequence[WideMemory | None], number: int = 1, kept_rounding: int | None = None) -> str | None:
        """Runs on the memory of each origin, and returns what went wrong, which completes "the kernel"."""
        values, faults = self.arguments(memory), list[Any]()
        executable = self.kernel.plain if kept_rounding is None else self.kernel.with_rounding
        deadline = time.monotonic() + self.patience

        def receive(launch: Any, found: list[Any], has_ended: bool) -> bool:
            faults.extend([fault.name for fault in found] or ["timeout"] * (time.monotonic() > deadline))
            return "timeout" in faults

        maps = [(one.values, one.authors) if one and one.authors is not None else None for one in memory]
        with noting_authors(number, maps):
            executable.run(self.grid, [*values, kept_rounding], PartialRun(receive))
        return f"has a fault in wide arithmetic ({faults[0]})" if faults else None


class WideKernel:
    """The wide variants of one compiled kernel. Each is compiled when it is first needed."""

    def __init__(self, executable: Executable) -> None:
        assert executable.source
        self._source, self._name = executable.source, executable.description.name
        self._target = replace(
            executable.target, tool=Tool.NONE, instrument_all=False, variables=False, enabled=(), numerics=EXACT
        )
        self._parameters = executable.parameters
        self.pointers = [place for place, element in enumerate(executable.description.parameters) if element == "ptr"]
        self.writes = [bool(use & WRITING) for use in executable.description.uses[:-1]]
        kernel = self._source.read()
        self.habits = widening.habits_of(kernel)
        self._pointees = [parameter.type.pointee for parameter in kernel.tensors]
        self.obstacle: str | None = None  # why there is no wide variant; it completes "the kernel"
        try:
            widening.widen(kernel, self._target)
        except widening.CannotWidenError as error:
            self.obstacle = str(error)

    def _derive(self, name: str, read: Callable[[], Kernel], more: int) -> Executable:
        build = partial(pipeline.build, self._name, keys.digest(self._source.key, name), read)
        names = [*(parameter.name for parameter in self._parameters), *["rounding"] * more]
        parameters = [Parameter(one, "", itemgetter(place)) for place, one in enumerate(names)]
        return Executable(build(self._target)[1], parameters, self._target, build, lambda _: {})

    def read(self) -> Kernel:
        return widening.widen(self._source.read(), self._target)

    @cached_property
    def plain(self) -> Executable:
        return self._derive("wide", self.read, 0)

    @cached_property
    def with_results(self) -> Executable:
        return self._derive("wide results", lambda: record_results(self.read()), 0)

    @cached_property
    def with_rounding(self) -> Executable:
        return self._derive("rounding", lambda: rounding.with_chosen_rounding(self._source.read(), self._target), 1)

    @cached_property
    def roundings(self) -> list[rounding.Rounding]:
        return [one for _, one in rounding.find_roundings(self._source.read())]

    def obstacle_in(self, launch: Launch) -> str | None:
        """Why this launch can't run in wide arithmetic, if it can't."""
        for parameter, pointee in zip(launch.executable.packer.tensors, self._pointees, strict=True):
            tensor = as_tensor(argument := parameter.get(launch.arguments))
            if tensor is None and not argument:
                continue
            if tensor is None or not tensor.is_cpu or argument.data_ptr() != tensor.data_ptr():
                return f"is given a bare address as `{parameter.name}`"
            if pointee and (pointee.is_float, pointee.size) != (tensor.is_floating_point(), tensor.itemsize):
                return f"reinterprets `{parameter.name}`"
        return self.obstacle

    def call_for(self, launch: Launch, scalar: Callable[[Any], Any] = lambda value: value) -> WideCall:
        """`scalar` gives the wide value of an argument that is no pointer."""
        values = [scalar(parameter.get(launch.arguments)) for parameter in self._parameters]
        for place, tensor in zip(self.pointers, launch.tensors(), strict=True):
            values[place] = None if tensor is None else (tensor.shape, tensor.stride(), tensor.storage_offset())
        return WideCall(self, launch.grid, values)

    def facts(self, real: LaunchFacts) -> LaunchFacts:
        """What a report says of the real launch, with the sites that the wide variant's tags name."""
        return replace(real, kernel=self.plain.description)


_kernels: WeakKeyDictionary[Executable, WideKernel] = WeakKeyDictionary()


def wide_kernel(executable: Executable) -> WideKernel:
    if executable not in _kernels:
        _kernels[executable] = WideKernel(executable)
    return _kernels[executable]
