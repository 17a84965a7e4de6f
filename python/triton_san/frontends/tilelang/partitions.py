"""Finds the partitions of a kernel: the ranges of warps that take their own ways to its barriers.

Threads run in step within a partition. The kernel is translated once for each, with the branches that it takes.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy

from triton_san.cards import WARP_SIZE
from triton_san.frontends.tilelang.barriers import statements

_WAITS = ("tl.mbarrier_wait_parity", "tirx.tvm_storage_sync")
_RAW = (
    *("tl.mbarrier_wait_parity", "tirx.ptx_arrive_barrier", "tirx.ptx_arrive_barrier_expect_tx"),
    *("tl.ptx_cp_async_barrier_noinc", "tl.named_barrier_arrive", "tl.tileop.tma_copy", "tl.tileop.wgmma_gemm"),
)
_OPERATORS = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv", "LT", "LE", "GT", "GE")},
    **{"EQ": operator.eq, "NE": operator.ne, "FloorMod": operator.mod, "And": operator.and_, "Or": operator.or_},
}
_DIVISORS = {"tl.get_warp_idx": WARP_SIZE, "tl.get_warp_idx_sync": WARP_SIZE, "tl.get_warp_group_idx": 4 * WARP_SIZE}


@dataclass(frozen=True)
class PartitionPlan:
    """A kernel with none of Hopper's raw instructions has one partition, and isn't `asynchronous`."""

    partitions: list[range]
    is_asynchronous: bool = False
    takers: dict[Any, Any] = field(default_factory=dict)  # of each branch on the thread alone, a flag for each thread
    accumulators: frozenset[Any] = frozenset()  # the `data` of the fragments that asynchronous products write


def _name_of(call: Any) -> str:
    return str(getattr(call.op, "name", "")) if type(call).__name__ == "Call" else ""


def _calls(node: Any) -> list[Any]:
    return [one.value for one in statements(node) if type(one).__name__ == "Evaluate"]


class _ThreadValues:
    """Works out, for every thread, the expressions that depend on nothing else."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.threads = numpy.arange(math.prod(shape))
        self.indices = dict(zip("xyz", reversed(numpy.unravel_index(self.threads, shape[::-1])), strict=True))
        self.known: dict[Any, Any] = {}

    def learn(self, statement: Any) -> None:
        kind = type(statement).__name__
        if kind == "Bind":
            self.known[statement.var] = self.of(statement.value)
        elif kind == "For" and statement.thread_binding is not None:
            self._bind(statement.loop_var, str(statement.thread_binding.thread_tag))
        elif kind == "AttrStmt" and statement.attr_key == "thread_extent":
            self._bind(statement.node.var, str(statement.node.thread_tag))

    def _bind(self, variable: Any, tag: str) -> None:
        self.known[variable] = self.indices[tag[-1]] if tag.startswith("threadIdx") else None

    def of(self, node: Any) -> Any:
        """None if it depends on more."""
        kind, name = type(node).__name__, _name_of(node)
        if kind == "IntImm":
            return numpy.full_like(self.threads, node.value)
        if kind in _OPERATORS:
            left, right = self.of(node.a), self.of(node.b)
            return None if left is None or right is None else _OPERATORS[kind](left, right).astype(int)
        if kind == "Not":
            return None if (flags := self.of(node.a)) is None else 1 - flags
        if kind == "Cast":
            return self.of(node.value)
        if name == "tl.launch_thread_idx":
            return self.indices["xyz"[node.args[0].value]]
        if name in _DIVISORS and not node.args:
            return self.threads // _DIVISORS[name]
        return self.known.get(node) if kind == "Var" else None


def plan_partitions(launch: Any, thread_shape: Sequence[int]) -> PartitionPlan:
    count, calls = math.prod(thread_shape), _calls(launch)
    if not any(_name_of(call) in _RAW for call in calls):
        return PartitionPlan([range(count)])
    values, takers, cuts = _ThreadValues(thread_shape), {}, {0, count}
    for statement in statements(launch):
        values.learn(statement)
        if type(statement).__name__ != "IfThenElse" or (flags := values.of(statement.condition)) is None:
            continue
        takers[statement] = flags = flags != 0
        inside = set(map(_name_of, _calls(statement)))
        # One elected thread may signal for its partition. If it waits, its warp stands apart from the others.
        for edge in map(int, numpy.flatnonzero(flags[1:] != flags[:-1]) + 1):
            if not inside.isdisjoint(_WAITS) or (edge % WARP_SIZE == 0 and not inside.isdisjoint(_RAW)):
                cuts |= {edge - edge % WARP_SIZE, min(edge + -edge % WARP_SIZE, count)}
    products = (call.args[2] for call in calls if _name_of(call) == "tl.tileop.wgmma_gemm")
    accumulators = frozenset((one.args[0] if _name_of(one) else one).buffer.data for one in products)
    return PartitionPlan([range(*ends) for ends in itertools.pairwise(sorted(cuts))], True, takers, accumulators)
