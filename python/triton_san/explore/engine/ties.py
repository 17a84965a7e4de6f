"""What a test shows of the inputs that a caller may pass: how it uses its parameters, and what their names say.

Uses come first. Names fill in where the rule is inside the code under test, as that heads are a multiple of groups.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


def _named(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[_\[])({pattern})($|[_\]\[])", re.IGNORECASE)


_NO_INPUT = _named(r"base|theta|[ar]?tol|tolerance|eps|epsilon|seed|ignore_index|(pad|padding)_(id|idx|index)|device")
_SELECTS = _named(r"mode|kind|version|axis|algo|algorithm|method|variant")
_TUNES = _named(r"block|tile|warps|stages|iters|iterations|repeats?|warmup|trials")
_FRACTION = _named(r"p|prob|probability|dropout|smoothing|momentum|fraction|rate|sparsity")
_HEAD_WIDTH = _named(r"(head|rope|rotary)_?(dim|size|width|d)|d_?(head|k|v|qk)|dim_head")
_BARE_WIDTH = re.compile(r"d|k|v|dim", re.IGNORECASE)
_HEADS = re.compile(r"(.*_|n)?(heads?|groups?)(_[qkv]+)?|n?h(_?[qkv]+)?|g", re.IGNORECASE)
_MODEL_WIDTH = _named(r"hidden|width|channels|features|embed|d_model|intermediate|vocab|vocabulary")
_WIDEST_HEAD, _MOST_HEADS, _WIDEST_MODEL = 512, 1024, 1 << 20


@dataclass(frozen=True)
class ParameterUsage:
    """How a test uses its parameters. Names are without their indices: `shape`, and not `shape[1]`."""

    idle: Collection[str] = ()  # no kernel depends on them
    floats: Collection[str] = ()  # annotated so, whatever their values
    shaping: Collection[str] | None = None  # they reach the shape of a new tensor; None if the source is unknown
    selecting: Collection[str] = ()  # they are compared with constants for equality, or index a list
    tabled: Collection[str] = ()  # they become the contents of a tensor
    quotients: Collection[tuple[str, str]] = ()  # the test divides the first by the second
    literal_divisors: Mapping[str, int] = field(default_factory=dict)  # {"width": 2} if a shape has `width // 2`
    tables: Collection[tuple[int, ...]] = ()  # literal integers that become the contents of a tensor
    draw_limits: Collection[int] = ()  # the literal upper bounds of random integers
    local: Collection[str] = ()  # they are written in the test's source, and are no arguments of it
    pinned: Collection[int] = ()  # sizes that also shape tensors which no input can change
    shapes: Collection[tuple[int, ...]] = field(default=())  # of the tensors that the test made

    @property
    def extents(self) -> set[int]:
        return {extent for shape in self.shapes for extent in shape}

    def shapes_tensors(self, subject: str) -> bool:
        return self.shaping is None or root_of(subject) in self.shaping


def root_of(subject: str) -> str:
    return subject.partition("[")[0]


def is_no_input(subject: str) -> bool:
    """Whether its name says that it is a constant of the model or of the test."""
    return bool(_NO_INPUT.search(subject))


def is_selector(subject: str) -> bool:
    return bool(_SELECTS.search(subject))


def is_tuning(name: str) -> bool:
    return bool(_TUNES.search(name))


def _own_name(subject: str) -> str:
    return subject.rpartition("[")[2].rstrip("]")


def counts_heads(subject: str) -> bool:
    return bool(_HEADS.fullmatch(_own_name(subject)))


def plausible_maximum(subject: str, tested: Mapping[str, list[float]]) -> float:
    """Returns the most that a real model has of a parameter, which is never less than twice what is tested."""
    largest = max(tested[subject])
    if _FRACTION.search(subject) and float in map(type, tested[subject]) and largest <= 1:
        return max(largest, 0.9)
    is_bare_width = _BARE_WIDTH.fullmatch(_own_name(subject)) and any(map(counts_heads, tested))
    if _HEAD_WIDTH.search(subject) or (is_bare_width and largest <= _WIDEST_HEAD):
        return max(_WIDEST_HEAD, 2 * largest)
    if counts_heads(subject):
        return max(_MOST_HEADS, 2 * largest)
    return max(_WIDEST_MODEL, 2 * largest) if _MODEL_WIDTH.search(subject) else math.inf


def find_multiples(sets: list[dict[str, int]], usage: ParameterUsage) -> list[tuple[str, str]]:
    """Returns the pairs of sizes of which the first must stay a multiple of the second. `sets[0]` is the test's own."""
    heads = [subject for subject in sets[0] if counts_heads(subject)]
    pairs = dict.fromkeys([*usage.quotients, *((one, other) for one in heads for other in heads if one != other)])
    return [
        (whole, part)
        for whole, part in pairs
        if whole in sets[0] and part in sets[0]
        if all(one[whole] % one[part] == 0 for one in sets if whole in one and part in one)
    ]


def index_floor(size: int, tables: Collection[tuple[int, ...]], draw_limits: Collection[int]) -> int | None:
    """Returns the least that a size may be if literal tables index it, or None if it must stay what it is.

    A size that is a table's last offset or its sum is a total. Any larger size may be what the table indexes.
    """
    if size > 1 and any(size in (max(table), sum(table)) for table in tables):
        return None
    return max((end for end in (*(max(table) + 1 for table in tables), *draw_limits) if end <= size), default=0)
