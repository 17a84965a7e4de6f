"""How much of the project's kernels ran. The section's value is a list with a `FunctionCoverage` for each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import msgspec

from triton_san.report.finding import Frame
from triton_san.report.sections import Section
from triton_san.report.text import counted, place

_KERNELS_NAMED = 3


@dataclass(frozen=True)
class FunctionCoverage:
    """A `@triton.jit` function. Two accounts of one are joined field by field, with `|`."""

    file: str
    line: int
    name: str
    launched: bool = False
    selected: bool = False  # by --kernel-name and --kernel-name-exclude
    returns: bool = False  # a value, as only a helper can
    calls: frozenset[str] = frozenset()
    lines: frozenset[int] = frozenset()  # on which a statement starts
    lines_run: frozenset[int] = frozenset()
    masks: frozenset[tuple[int, int]] = frozenset()  # the line and column of each masked access that ran
    false_masks: frozenset[tuple[int, int]] = frozenset()  # those of them that had a lane masked off
    configs: frozenset[str] = frozenset()
    configs_run: frozenset[str] = frozenset()


_JOINED = [field.name for field in fields(FunctionCoverage)][3:]


def _read(value: Any) -> list[FunctionCoverage]:
    try:
        return msgspec.convert(value, list[FunctionCoverage], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"its coverage is malformed: {error}") from None


def _join(parts: Sequence[Any]) -> list[dict[str, Any]]:
    joined: dict[tuple[str, int, str], FunctionCoverage] = {}
    for function in (function for part in parts for function in _read(part)):
        key = function.file, function.line, function.name
        known = joined.get(key, function)
        joined[key] = replace(function, **{name: getattr(known, name) | getattr(function, name) for name in _JOINED})
    return [
        {name: sorted(item) if isinstance(item, frozenset) else item for name, item in vars(joined[key]).items()}
        for key in sorted(joined)
    ]


def counted_functions(value: Any) -> list[FunctionCoverage]:
    """Leaves out what the run was told not to check."""
    return [function for function in _read(value) if function.selected or function.lines_run]


def _kernels(functions: Sequence[FunctionCoverage]) -> list[FunctionCoverage]:
    """A function that was never launched is a helper if it ran all the same, returns a value, or another calls it."""
    called = {name for function in functions for name in function.calls}
    return [one for one in functions if one.launched or not (one.lines_run or one.returns or one.name in called)]


def _lines(value: Any) -> list[str]:
    functions = counted_functions(value)
    if not functions:
        return []
    kernels = _kernels(functions)
    idle = [Frame(kernel.name, kernel.file, kernel.line) for kernel in kernels if not kernel.launched]
    unnamed = len(idle[_KERNELS_NAMED:])

    def total(name: str) -> int:
        return sum(len(getattr(function, name)) for function in functions)

    shares = [
        f"{len(kernels) - len(idle)} of {counted(len(kernels), 'kernel')}",
        f"{total('lines_run')} of {counted(total('lines'), 'line')}",
        f"{total('configs_run')} of {counted(total('configs'), 'autotune config')}",
    ]
    masks = f"{total('masks') - total('false_masks')} of {counted(total('masks'), 'mask')} never false"
    return [
        *(f"never launched: {place(frame)}" for frame in idle[:_KERNELS_NAMED]),
        *[f"never launched: {unnamed} more, which --json and --coverage list"] * bool(unnamed),
        f"coverage: ran {', '.join(shares[: 2 + bool(total('configs'))])}; {masks}",
    ]


SECTION = Section(_join, _lines)
