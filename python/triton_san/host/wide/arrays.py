"""Follows tensors into numpy as far as its comparisons."""

from collections import deque
from typing import Any

import numpy
import torch
from torch import Tensor

from triton_san.hooks.calls import Function
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.comparisons import ComparisonFinder, Tolerance
from triton_san.host.wide.twins import Twins
from triton_san.launch.wide import flat
from triton_san.patching import Patches

_REASON = "see a comparison that numpy makes, in a wide run"
_EXPORTS_KEPT = 16

patches = Patches()


class ArrayWatcher:
    """Knows an array that is a view of a tensor's memory. Any other counts as an import."""

    active: "ArrayWatcher | None" = None

    def __init__(self, twins: Twins, finder: ComparisonFinder) -> None:
        self._twins, self._finder = twins, finder
        self._exported: deque[Tensor] = deque(maxlen=_EXPORTS_KEPT)  # each spans its storage
        ArrayWatcher.active = self
        patches.apply()

    def close(self) -> None:
        ArrayWatcher.active = None

    def see_export(self, tensor: Tensor, result: Any) -> None:
        self._twins.has_exported = True
        if isinstance(result, numpy.ndarray):
            self._twins.lend(tensor)
            self._exported.append(flat(tensor.untyped_storage(), tensor.dtype))

    def _as_tensor(self, value: Any) -> Tensor | None:
        if isinstance(value, Tensor):
            return value
        if not isinstance(value, numpy.ndarray) or value.dtype.kind not in "fiu" or value.itemsize > 8:
            return None
        for whole in self._exported:
            offset, size = value.ctypes.data - whole.data_ptr(), whole.itemsize
            if 0 <= offset < whole.nbytes and whole.numpy().dtype == value.dtype and min(value.strides, default=0) >= 0:
                return whole.as_strided(value.shape, [stride // size for stride in value.strides], offset // size)
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))

    def see(self, first: Any, second: Any, tolerance: Tolerance | None) -> None:
        with unseen():
            first, second = self._as_tensor(first), self._as_tensor(second)
            if first is not None and second is not None:
                self._finder.note(first, second, tolerance)


def _see(operands: tuple[Any, ...], tolerance: Tolerance | None) -> None:
    if ArrayWatcher.active and len(operands) == 2:
        ArrayWatcher.active.see(*operands, tolerance)


@patches.wrap("numpy.testing._private.utils:assert_array_compare", _REASON)
def _assert_array_compare(stock: Function, comparison: Any, /, *args: Any, **kwargs: Any) -> Any:
    """All of numpy's asserts on arrays come here. The tolerance is in the closure that compares."""
    names = getattr(getattr(comparison, "__code__", None), "co_freevars", ())
    held = {name: cell.cell_contents for name, cell in zip(names, comparison.__closure__, strict=True)} if names else {}
    numbers = [held.get(name) for name in ("rtol", "atol")]
    is_known = all(isinstance(one, (int, float)) for one in numbers)
    _see(args[:2], Tolerance(held["rtol"], held["atol"]) if is_known else None if names else Tolerance(0, 0))
    return stock(comparison, *args, **kwargs)


@patches.wrap("numpy:allclose", _REASON)
@patches.wrap("numpy:isclose", _REASON)
def _is_close(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = {"rtol": 1e-5, "atol": 1e-8} | dict(zip(("rtol", "atol"), args[2:], strict=False)) | kwargs
    is_known = all(isinstance(given[name], (int, float)) for name in ("rtol", "atol"))
    _see(args[:2], Tolerance(given["rtol"], given["atol"]) if is_known else None)
    return stock(*args, **kwargs)


@patches.wrap("numpy:array_equal", _REASON)
def _array_equal(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
    _see(args[:2], Tolerance(0, 0))
    return stock(*args, **kwargs)
