"""Turns the variables of a marker into Python's values, with a tensor for each tile."""

from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import triton.language as tl

from triton_san.hooks.unseen import unseen
from triton_san.launch.events import Launch
from triton_san.launch.tape.reading import Record

_FLOATS = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}


@contextmanager
def making_tensors() -> Iterator[None]:
    """As `unseen`, but the user may go on to use the tensors in any way."""
    with unseen(), torch.inference_mode(False):
        yield


class Opaque(str):
    """Stands for a value that has no tensor, such as a descriptor, and prints as its type."""

    __repr__ = str.__str__


class Decoder:
    """Decodes the values of one launch.

    A pointer argument is the tensor that was passed. Any other pointer is its offset, in elements, from the first
    element of the nearest such tensor, or its address if the kernel has none.
    """

    def __init__(self, launch: Launch) -> None:
        pairs = zip(launch.executable.packer.tensors, launch.tensors(), strict=True)
        with making_tensors():
            self._tensors = {one.name: (tensor.data_ptr(), tensor) for one, tensor in pairs if tensor is not None}

    def variables(self, record: Record) -> dict[str, Any]:
        tiles = iter(record.tiles)
        with making_tensors():
            return {name: self._value(name, one, tiles) for name, one in record.marker["variables"].items()}

    def _value(self, name: str, described: dict[str, Any], tiles: Iterator[bytes]) -> Any:
        if "items" in described:
            items = [self._value("", item, tiles) for item in described["items"]]
            return namedtuple("tuple", described["fields"])(*items) if described["fields"] else tuple(items)
        if "tile" in described:
            tile = _tensor(described["tile"], described["shape"], next(tiles))
            return self._pointers(name, tile, described["points_to"]) if "points_to" in described else tile
        if "dtype" in described:
            return tl.dtype(described["dtype"])
        return described["literal"] if "literal" in described else Opaque(described["text"])

    def _pointers(self, name: str, addresses: torch.Tensor, size: int) -> torch.Tensor:
        first = int(addresses.flatten()[0])
        start, tensor = self._tensors.get(name, (None, None))
        if tensor is not None and first == start and not addresses.ndim:
            return tensor

        def distance(candidate: tuple[int, torch.Tensor]) -> tuple[int, int]:
            storage = candidate[1].untyped_storage()
            outside = max(storage.data_ptr() - first, first - storage.data_ptr() - storage.nbytes() + 1, 0)
            return outside, (first - candidate[0]) % 2**64

        return (addresses - min(self._tensors.values(), key=distance)[0]) // size if self._tensors else addresses


def _tensor(dtype: str, shape: list[int], data: bytes) -> torch.Tensor:
    """A type that torch lacks is given as its bytes."""
    elements = torch.frombuffer(bytearray(data), dtype=_FLOATS.get(dtype) or getattr(torch, dtype, torch.uint8))
    if dtype == "int1":
        return (elements.view(torch.uint8) != 0).reshape(shape)
    return elements.reshape(shape).clone()
