"""What a compiled kernel takes for granted of its arguments. Only a launch that bypasses `JITFunction` can break it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from triton_san.launch import events
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.launch.execution import Executable

Path = tuple[int, ...]

_DIVISIBILITY = "tt.divisibility"
_INTEGERS = {"i32": range(-(1 << 31), 1 << 31), "u32": range(1 << 32)}


@dataclass(frozen=True)
class Promise:
    path: Path
    name: str
    text: str
    breach: Callable[[Any], str | None]  # says what an argument is, if it breaks the promise


_promises: WeakKeyDictionary[Executable, list[Promise]] = WeakKeyDictionary()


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
    from triton._utils import canonicalize_dtype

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


def _finding(kernel: str, argument: str, promised: str, given: str) -> Finding:
    return Finding(
        "false-hint",
        kernel,
        f"`{kernel}` was compiled for a `{argument}` that is {promised}, and is launched with {given}",
        [host_site(argument=argument)],
        notes=["a compiled kernel keeps the specialisation of the arguments that it was compiled for"],
        help="launch through the @triton.jit function, or name the argument in its do_not_specialize",
    )


def _check(executable: Executable, source: Any, arguments: Sequence[Any]) -> None:
    if not executable.target.tool:
        return
    if executable not in _promises:
        _promises[executable] = promises_of(source)
    with torch._C.DisableTorchFunction():
        for promise in _promises[executable]:
            try:
                argument = reduce(getitem, promise.path, arguments)
            except (IndexError, TypeError):  # a constant that was left out
                continue
            if given := promise.breach(argument):
                recorder.report(_finding(executable.description.name, promise.name, promise.text, given))


def install() -> None:
    events.launched_directly.listen(_check)
