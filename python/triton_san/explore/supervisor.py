"""Steers a test through an invented input: past its own asserts, and in a dry run past its reference code."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from functools import partial
from types import CodeType, TracebackType
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode

from triton_san.explore.layouts import Layouts
from triton_san.explore.reach import Reach
from triton_san.explore.rewriting import Rewritten, Statement
from triton_san.explore.scaling import Scaling
from triton_san.explore.source import Role
from triton_san.explore.variant import GRADIENTS, INPUTS, Variant, group_of

# Calls into torch that one statement may make in a dry run. They are counted, not timed, so that runs repeat.
_MOST_CALLS = {Role.ASIDE: 300, Role.PREPARES: 10_000}
_DISAGREES = re.compile(r"shape|size|dimension", re.IGNORECASE)
_LACKS_ROOM = re.compile(r"memory|overflow|allocate", re.IGNORECASE)


class Stop(BaseException):
    """Ends a variant for a reason of ours. The test can't catch it by accident."""


class _Abandon(BaseException):
    """Leaves one statement unfinished."""


class _Guard:
    def __init__(self, supervisor: Supervisor, statement: Statement) -> None:
        self.supervisor, self.statement = supervisor, statement
        self.calls = 0
        self.wrote_integers = False

    def __enter__(self) -> None:
        self.supervisor.guards.append(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        self.supervisor.guards.remove(self)
        return error is not None and self.supervisor.passes_over(self.statement, error)


class Supervisor(TorchFunctionMode):
    def __init__(
        self,
        variant: Variant,
        rewritten: Rewritten,
        under_test: set[CodeType],
        reach: Reach,
        name_member: Callable[[str, str], None],
    ) -> None:
        self._variant, self._rewritten, self._under_test, self._reach = variant, rewritten, under_test, reach
        has_layouts = any(group_of(subject) in (INPUTS, GRADIENTS) for subject in variant.values)
        self._layouts = Layouts(variant, reach, name_member) if has_layouts else None
        self.scaling = Scaling(variant, under_test, name_member)
        self.guards: list[_Guard] = []
        self._has_gaps = False  # a statement was left unfinished, so later ones may lack their variables

    def statement(self, index: int) -> _Guard:
        return _Guard(self, self._rewritten.statements[index])

    def call(self, index: int, callee: Any) -> Any:
        is_helper = any(getattr(callee, "__func__", callee) is function for function in self._rewritten.code)
        if not self._layouts or is_helper or not callable(callee):
            return callee
        return partial(self._layouts.call, self._rewritten.calls[index], callee)

    def is_own_assert(self, error: BaseException) -> bool:
        """Whether the test disliked a result, as against the code under test disliking its input."""
        if not isinstance(error, (AssertionError, pytest.fail.Exception)) or not self._reach.launches:
            return False
        return not any(frame.f_code in self._under_test for frame, _ in traceback.walk_tb(error.__traceback__))

    def passes_over(self, statement: Statement, error: BaseException) -> bool:
        is_check = statement.may_check and statement.role != Role.PREPARES and self.is_own_assert(error)
        is_passed = is_check or isinstance(error, _Abandon)
        if not is_passed and statement.role == Role.ASIDE and isinstance(error, Exception):
            # Hollow tensors upset reference code in many ways. Only its complaints about sizes are about the input.
            refuses = isinstance(error, (AssertionError, ValueError)) and not statement.may_check
            disagrees = _DISAGREES.search(str(error)) and not _LACKS_ROOM.search(str(error))
            is_unbound = isinstance(error, NameError)
            is_passed = not refuses and (self._has_gaps if is_unbound or disagrees else self._variant.dry)
        self._has_gaps |= is_passed
        return is_passed

    def _count(self, guard: _Guard, function: Any, args: tuple[Any, ...]) -> None:
        role, name = guard.statement.role, getattr(function, "__name__", "")
        if name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__")):
            guard.wrote_integers |= bool(args) and isinstance(args[0], torch.Tensor) and not args[0].is_floating_point()
        guard.calls += 1
        # Half a table of indices would make the input a wrong one.
        if role == Role.ASIDE and not guard.wrote_integers and guard.calls > _MOST_CALLS[role]:
            raise _Abandon
        if role != Role.LAUNCHES and guard.calls > _MOST_CALLS[Role.PREPARES]:
            raise Stop("the test loops too long in Python before its launch")

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if self._variant.dry and self.guards:
            self._count(self.guards[-1], function, args)
        result = function(*args, **(kwargs or {}))
        self.scaling.see(function, args, result)
        return result
