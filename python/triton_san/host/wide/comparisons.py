"""Notices where the program compares a kernel's result with something, and takes a copy of both sides."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from triton_san.hooks import backward
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.host.wide.failures import Position, direct_caller, positions
from triton_san.host.wide.twins import BLANK, Lineage, Twins, is_plain
from triton_san.launch.wide import flat, view_like
from triton_san.process.callers import host_site
from triton_san.report.finding import Site

_HELPER = re.compile(r"assert|close|(^|_)(err|diff|check|compar|verif|match|equal|cos|sim|snr|mse|rel)", re.IGNORECASE)
_functional = torch.nn.functional

CLOSE = (torch.allclose, torch.isclose, Tensor.allclose, Tensor.isclose)
_EQUAL = (torch.equal, torch.eq, torch.ne, Tensor.equal, Tensor.eq, Tensor.ne, Tensor.__eq__, Tensor.__ne__)
_DIFFERENCES = (
    *(torch.sub, torch.subtract, torch.dist, Tensor.sub, Tensor.__sub__, Tensor.dist),
    *(torch.cosine_similarity, _functional.cosine_similarity, _functional.mse_loss, _functional.l1_loss),
)
_PRODUCTS = (torch.mul, torch.dot, Tensor.mul, Tensor.__mul__, Tensor.dot)  # in a helper that measures a similarity
FUNCTIONS = frozenset((*CLOSE, *_EQUAL, *_DIFFERENCES, *_PRODUCTS))


@dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float


@dataclass(frozen=True)
class Operand:
    """One operand of a comparison. Its tensors are float64 copies."""

    real: Tensor
    wide: Tensor
    dtype: torch.dtype
    lineage: Lineage
    tags: Tensor | None = None

    @classmethod
    def of(cls, twins: Twins, tensor: Tensor, shape: torch.Size) -> Operand:
        twin = twins.of(tensor)
        real, tags = view_like(flat(tensor.untyped_storage(), tensor.dtype), tensor), twin.tags(tensor)
        real, wide = (one.to(torch.float64, copy=True).expand(shape) for one in (real, twin.view(tensor)))
        return cls(real, wide, tensor.dtype, twin.lineage, None if tags is None else tags.clone().expand(shape))


@dataclass
class Comparison:
    """`ours` is the side with the latest launch that the other side doesn't share."""

    site: Site
    ours: Operand
    theirs: Operand
    tolerance: Tolerance | None  # it is relative to the second operand
    ours_is_second: bool
    is_plain_difference: bool  # it may as well be a step of the test's own arithmetic
    positions: list[list[Position]] = field(default_factory=list)  # of each call that made it

    @property
    def key(self) -> tuple[tuple[str, int], ...]:
        """It is the same in every run of a test."""
        stack = self.site.stack
        inner = ["", *(frame.function for frame in stack)]  # exploring puts some expressions into lambdas
        return tuple((one.file, one.line) for one, callee in zip(stack, inner, strict=False) if callee != "<lambda>")


def _is_helper(function: str) -> bool:
    return bool(_HELPER.search(function)) and not function.lstrip("_").startswith("test")


def _comparison_site() -> Site:
    """The site of the test's own line, and not that inside a helper such as `assert_close`."""
    site = host_site("compared here", access="read")
    while len(site.stack) > 1 and (_is_helper(site.stack[0].function) or "/numpy/" in site.stack[0].file):
        del site.stack[0]
    return site


def _helpers_tolerance(function: str) -> Tolerance | None:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    given = [frame.f_locals.get(name) for name in ("rtol", "atol")] if frame else [None]
    return Tolerance(*given) if all(type(one) in (int, float) for one in given) else None  # type: ignore[arg-type]


def _may_compare(function: Any, caller: Position) -> bool:
    """Whether a call that is no comparison by itself stands where a test would make one of it."""
    if backward.under_way():
        return False
    if _is_helper(caller.function):
        return True
    is_tests = "test" in os.path.basename(caller.file) or caller.module == "__main__"
    is_tests |= caller.function.startswith("test")
    return is_tests and function not in _PRODUCTS and caller.function not in ("forward", "backward")


def _are_comparable(first: Any, second: Any) -> bool:
    return all(isinstance(one, Tensor) and is_plain(one) and not one.is_complex() for one in (first, second))


class ComparisonFinder:
    """Hands each comparison to `receive`. Call it inside `unseen`."""

    def __init__(self, twins: Twins, receive: Callable[[Comparison], None]) -> None:
        self._twins, self._receive = twins, receive
        self._latest: Comparison | None = None

    def _lineage(self, tensor: Tensor) -> Lineage:
        twin = self._twins.find(tensor.untyped_storage())
        return twin.lineage if twin else BLANK

    def see_call(self, function: Any, args: Args, kwargs: Kwargs) -> None:
        """Looks at a call of one of `FUNCTIONS`, before it runs."""
        operands: list[Any] = [*args, kwargs.get("other" if args else "input"), kwargs.get("other")]
        first, second = operands[:2]
        if not _are_comparable(first, second) or not (self._lineage(first).launches or self._lineage(second).launches):
            return
        if function in CLOSE:
            given = dict(zip(("rtol", "atol"), args[2:], strict=False)) | kwargs
            return self.note(first, second, Tolerance(float(given.get("rtol", 1e-5)), float(given.get("atol", 1e-8))))
        if function in (torch.equal, Tensor.equal):
            return self.note(first, second, Tolerance(0, 0)) if first.shape == second.shape else None
        if first.shape == second.shape and (caller := direct_caller()) and _may_compare(function, caller):
            tolerance = Tolerance(0, 0) if function in _EQUAL else _helpers_tolerance(caller.function)
            self.note(first, second, tolerance, is_plain_difference=True)

    def _repeats(self, comparison: Comparison) -> bool:
        """Whether it is one more step of the latest comparison, as a helper takes several."""
        latest = self._latest
        return bool(
            latest
            and (latest.key, latest.ours.wide.shape) == (comparison.key, comparison.ours.wide.shape)
            and torch.equal(latest.ours.wide.nan_to_num(), comparison.ours.wide.nan_to_num())
            and torch.equal(latest.theirs.wide.nan_to_num(), comparison.theirs.wide.nan_to_num())
        )

    def note(
        self, first: Tensor, second: Tensor, tolerance: Tolerance | None, is_plain_difference: bool = False
    ) -> None:
        mine, others = self._lineage(first).launches, self._lineage(second).launches
        is_mask = is_plain_difference and first.dtype is torch.bool and tolerance != Tolerance(0, 0)
        if not (mine | others) or is_mask or not (first.numel() and second.numel()) or first is second:
            return
        try:
            shape = torch.broadcast_tensors(first, second)[0].shape
        except RuntimeError:  # the call itself is about to say so
            return
        is_second = others & ~mine > mine & ~others
        sides = [Operand.of(self._twins, one, shape) for one in ((second, first) if is_second else (first, second))]
        comparison = Comparison(_comparison_site(), sides[0], sides[1], tolerance, is_second, is_plain_difference)
        if not self._repeats(comparison):
            self._latest = comparison
            self._receive(comparison)
        assert self._latest
        self._latest.positions.append(positions())
