"""What a compiled kernel takes for granted of its arguments. Only a launch that bypasses `JITFunction` can break it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import torch
from triton._utils import canonicalize_dtype

from triton_san.report.recorder import recorder

Path = tuple[int, ...]

_DIVISIBILITY = "tt.divisibility"
_INTEGERS = {"i32": range(-(1 << 31), 1 << 31), "u32": range(1 << 32)}


@dataclass(frozen=True)
class Promise:
    path: Path
    name: str
    text: str
    breach: Callable[[Any], str | None]  # says what an argument is, if it breaks the promise


def _other_value(constant: Any, value: Any) -> str | None:
    """Callers fill the places of constants with anything, since the kernel never reads them."""
    if constant is None:
        return "a tensor" if hasattr(value, "data_ptr") else None
    return repr(value) if isinstance(value, (int, float, str)) and value != constant else None


def _indivisible(divisor: int, value: Any) -> str | None:
    if hasattr(value, "data_ptr"):
        return f"one that is {rest} bytes past that" if (rest := value.data_ptr() % divisor) else None
    return str(value) if isinstance(value, int) and value % divisor else None


def _too_large(values: range, value: Any) -> str | None:
    return str(value) if type(value) is int and value not in values else None


def _other_elements(element: str, value: Any) -> str | None:
    """Bytes may stand for anything, and a sign changes no layout."""
    if not isinstance(value, torch.Tensor) or value.element_size() == 1 or value.is_complex():
        return None
    given = canonicalize_dtype(value.dtype)
    is_same = given.replace("u", "i") == element.replace("u", "i") or element[1:] in ("1", "8")
    return None if is_same else f"a pointer to {given}"


def promises_of(source: Any) -> list[Promise]:
    def visit(name: str, type: Any, path: Path) -> Iterator[Promise]:
        promise = partial(Promise, path, name)
        if path in source.constants:
            constant = getattr(source.constants[path], "value", source.constants[path])
            if constant is None or isinstance(constant, (int, float, str)):
                yield promise(repr(constant), partial(_other_value, constant))
        elif isinstance(type, tuple):
            for index, inner in enumerate(type):
                yield from visit(f"{name}[{index}]", inner, (*path, index))
        else:
            if type.startswith("*"):
                yield promise(f"a pointer to {type.lstrip('*k')}", partial(_other_elements, type.lstrip("*k")))
            elif type in _INTEGERS:
                yield promise("of 32 bits", partial(_too_large, _INTEGERS[type]))
            if divisor := dict(source.attrs.get(path, ())).get(_DIVISIBILITY):
                text = f"aligned to {divisor} bytes" if type.startswith("*") else f"a multiple of {divisor}"
                yield promise(text, partial(_indivisible, divisor))

    names = enumerate(source.fn.arg_names if hasattr(source, "fn") else ())
    return [one for index, name in names for one in visit(name, source.signature.get(name, "constexpr"), (index,))]


def check_promises(kernel: str, promises: list[Promise], arguments: Sequence[Any]) -> None:
    with torch._C.DisableTorchFunction():
        for promise in promises:
            try:
                argument = reduce(getitem, promise.path, arguments)
            except (IndexError, TypeError):  # a constant that was left out
                continue
            if given := promise.breach(argument):
                from triton_san.checks.fit import promise_finding

                recorder.report(promise_finding(kernel, promise.name, promise.text, given))
