"""Checks a call's arguments as the host code that TileLang would have generated does, and binds its symbolic sizes."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NoReturn

import torch
from tvm.tirx.stmt_functor import post_order_visit

from triton_san.frontends.tilelang.context import Node, kind_of
from triton_san.host.tilelang.values import Formula, Values, formula_of

_ALSO_ACCEPTED = {
    "float8_e4m3": (torch.float8_e4m3fn, torch.float8_e4m3fnuz),
    "float8_e5m2": (torch.float8_e5m2fnuz,),
    "bool": (torch.int8, torch.uint8),
}


def variables_in(node: Node) -> set[Node]:
    found: set[Node] = set()

    def visit(inner: Node) -> None:
        if kind_of(inner) in ("Var", "SizeVar"):
            found.add(inner)
        elif kind_of(inner) in ("BufferLoad", "BufferStore"):
            found.add(inner.buffer.data)

    post_order_visit(node, visit)
    return found


@dataclass(frozen=True)
class _Size:
    """An extent or a stride."""

    formula: Formula
    variables: frozenset[Node]

    @classmethod
    def of(cls, node: Node) -> "_Size":
        return cls(formula_of(node), frozenset(variables_in(node)))

    def fit(self, values: Values, actual: int) -> bool | None:
        """Solves for an unknown, if it is linear in that. None if there are several."""
        unknown = [variable for variable in self.variables if variable not in values]
        if len(unknown) > 1:
            return None
        if unknown:
            start, next_one = (self.formula(values | {unknown[0]: trial}) for trial in (0, 1))
            if start == next_one:
                return None
            values[unknown[0]] = (actual - start) // (next_one - start)
        return self.formula(values) == actual


class HostBuffer:
    """A buffer that is a parameter, or that the host allocates."""

    def __init__(self, buffer: Node) -> None:
        self.name, self.data, self.type_name = str(buffer.name), buffer.data, str(buffer.dtype)
        self.dtype = buffer.dtype.as_torch()
        self.packing = max(self.dtype.itemsize * 8 // (buffer.dtype.bits * buffer.dtype.lanes), 1)
        self.shape, self.strides = ([_Size.of(node) for node in nodes] for nodes in (buffer.shape, buffer.strides))

    def allocate(self, values: Values, device: Any) -> torch.Tensor:
        shape = [size.formula(values) for size in self.shape]
        shape[-1:] = [extent // self.packing for extent in shape[-1:]]
        return torch.empty(shape, dtype=self.dtype, device=device)


class Signature:
    def __init__(self, function: Node, outputs: list[int]) -> None:
        self.name = str(function.attrs["global_symbol"])
        buffers = function.buffer_map
        self.parameters = [HostBuffer(buffers[one]) if one in buffers else one for one in function.params]
        self.inputs = [one for number, one in enumerate(self.parameters) if number not in outputs]
        self.outputs = [self.parameters[number] for number in outputs]
        self._used = variables_in(function.body)
        self._scalar_types = {one: str(one.dtype) for one in self.inputs if not isinstance(one, HostBuffer)}

    def _reject(self, name: str, problem: str) -> NoReturn:
        raise RuntimeError(f"kernel {self.name} input {name} {problem}")

    def _sizes(self, wanted: HostBuffer, given: Any) -> list[tuple[str, str, _Size, int]]:
        """Checks all but the sizes, which it lists."""
        if given is None and wanted.data not in self._used:
            return []
        if given is None:
            self._reject(wanted.name, "is expected to have non-NULL pointer")
        if not isinstance(given, torch.Tensor):
            self._reject(wanted.name, f"expected pointer or tensor handle, but got {type(given).__name__}")
        if not given.is_cuda:
            self._reject(wanted.name, f"device_type mismatch, expected cuda, but got {given.device.type}")
        with torch._C.DisableTorchFunction():
            dtype, shape, strides, is_dense = given.dtype, given.shape, given.stride(), given.is_contiguous()
        if wanted.packing > 1:
            return []
        if len(shape) != len(wanted.shape):
            self._reject(wanted.name, f"ndim mismatch, expected {len(wanted.shape)}, but got {len(shape)}")
        if dtype != wanted.dtype and dtype not in _ALSO_ACCEPTED.get(wanted.type_name, ()):
            actual = str(dtype).removeprefix("torch.")
            self._reject(wanted.name, f"dtype mismatch, expected {wanted.type_name}, but got {actual}")
        if not wanted.strides and not is_dense:
            self._reject(wanted.name, "strides: expected to be compact array, but got non-compact strides")
        sizes = [(wanted.name, f"shape[{axis}]", size, shape[axis]) for axis, size in enumerate(wanted.shape)]
        return sizes + [
            (wanted.name, f"strides[{axis}]", size, strides[axis])
            for axis, size in enumerate(wanted.strides)
            if (shape[axis] > 1 and 0 not in shape) or _is_free(size, wanted)
        ]

    def _scalar(self, variable: Node, given: Any) -> Any:
        type = self._scalar_types[variable]
        wanted, word = (Real, "float") if "float" in type else (Integral, "boolean" if type == "bool" else "integer")
        if type != "handle" and not isinstance(given, wanted):
            raise RuntimeError(f"kernel {self.name} scalar {variable.name} expected {word}")
        return given

    def bind(self, arguments: tuple[Any, ...]) -> Values:
        if len(arguments) != len(self.inputs):
            raise ValueError(f"Kernel expected {len(self.inputs)} inputs, but {len(arguments)} are provided.")
        values: Values = {}
        pending = []
        for wanted, given in zip(self.inputs, arguments, strict=True):
            if isinstance(wanted, HostBuffer):
                values[wanted.data] = given
                pending += self._sizes(wanted, given)
            else:
                values[wanted] = self._scalar(wanted, given)
        for _ in range(2):  # a size such as `m * n` waits for the others
            sizes, pending = pending, []
            for name, field, size, actual in sizes:
                if (fits := size.fit(values, actual)) is None:
                    pending.append((name, field, size, actual))
                elif not fits:
                    expected = size.formula(values)
                    self._reject(name, f"{field} violates packed ABI constraint: expected {expected}, but got {actual}")
        values.update((output.data, output.allocate(values, "cuda")) for output in self.outputs)
        return values


def _is_free(stride: _Size, tensor: HostBuffer) -> bool:
    """Whether a stride has a variable of its own, which needs a value even where the stride doesn't matter."""
    return bool(stride.variables.difference(*(size.variables for size in tensor.shape)))
