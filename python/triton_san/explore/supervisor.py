"""Steers a test through an invented input: past its own asserts, and in a dry run past its reference code."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from types import CodeType, TracebackType
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode

from triton_san.explore import blame
from triton_san.explore.layouts import Layouts
from triton_san.explore.reach import Watcher, place_under_test
from triton_san.explore.rewriting import Rewritten, Statement
from triton_san.explore.scaling import Scaling
from triton_san.explore.source import Role
from triton_san.explore.variant import GRADIENTS, INPUTS, Variant, group_of

# Calls into torch that one statement may make in a dry run. They are counted, not timed, so that runs repeat.
_MOST_CALLS = {Role.ASIDE: 300, Role.PREPARES: 10_000}
_IN_PLACE = re.compile(r"__(setitem|iand|ior|ixor)__|\w*[^_]_")
_ABOUT_LAYOUT = {"__get__", "__len__", "size", "dim", "numel", "stride", "element_size", "is_contiguous"}


class Stop(BaseException):
    """Ends a variant for a reason of ours. The test can't catch it by accident."""


class _Abandon(BaseException):
    """Leaves one statement unfinished."""


class _Guard:
    def __init__(self, supervisor: Supervisor, statement: Statement) -> None:
        self.supervisor, self.statement = supervisor, statement
        self.calls = 0
        self.wrote_integers = self.read_floats = False

    def __enter__(self) -> None:
        self.supervisor.guards.append(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        self.supervisor.guards.remove(self)
        return error is not None and self.supervisor.passes_over(self, error)


class Supervisor(TorchFunctionMode):
    def __init__(
        self,
        variant: Variant,
        rewritten: Rewritten,
        under_test: set[CodeType],
        watcher: Watcher,
        name_member: Callable[[str, str], None],
    ) -> None:
        self._variant, self._rewritten, self._under_test = variant, rewritten, under_test
        self._watcher, self._reach = watcher, watcher.reach
        has_layouts = any(group_of(subject) in (INPUTS, GRADIENTS) for subject in variant.values)
        self._layouts = Layouts(variant, watcher.reach, name_member) if has_layouts else None
        self.scaling = Scaling(variant, under_test, name_member)
        self.guards: list[_Guard] = []
        self._has_gaps = False  # a statement was left unfinished, so later ones may lack their variables

    def statement(self, index: int) -> _Guard:
        return _Guard(self, self._rewritten.statements[index])

    def call(self, index: int, callee: Any) -> Any:
        is_helper = any(getattr(callee, "__func__", callee) is function for function in self._rewritten.code)
        site = self._rewritten.calls[index]
        if is_helper or not callable(callee):
            return callee
        if self._layouts:
            return partial(self._layouts.call, site, callee)
        return partial(self._hold_and_call, index, callee) if self._variant.dry and site.labels else callee

    def _hold_and_call(self, index: int, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for key, value in (*enumerate(args), *kwargs.items()):
            self._watcher.hold(value, (index, key))
        return callee(*args, **kwargs)

    def operand(self, index: int, evaluate: Callable[[], Any]) -> Any:
        with self.statement(index):
            return evaluate()
        return None

    def is_from_code_under_test(self, error: BaseException) -> bool:
        return blame.passed_through(error, self._under_test)

    def is_own_assert(self, error: BaseException) -> bool:
        """Whether the test disliked a result, as against the code under test disliking its input."""
        chain = [error, *filter(None, [error.__context__])]  # a helper may raise something else in its place
        is_assert = any(isinstance(one, (AssertionError, pytest.fail.Exception)) for one in chain)
        is_skip = isinstance(error, (pytest.skip.Exception, Stop)) or blame.is_ours(error)
        return (
            is_assert and not is_skip and self._reach.launches > 0 and not any(map(self.is_from_code_under_test, chain))
        )

    def _is_harmless(self, statement: Statement, error: BaseException) -> bool:
        if statement.follows_launch and statement.role != Role.PREPARES and self.is_own_assert(error):
            return True
        if not isinstance(error, Exception) or self.is_from_code_under_test(error):
            return False
        is_precondition = isinstance(error, (AssertionError, ValueError)) and not statement.follows_launch
        if is_precondition or not (statement.role == Role.ASIDE or statement.is_check):
            return False
        # Hollow tensors upset reference code in many ways. Only its complaints about sizes are about the input.
        if self._variant.dry:
            return not blame.is_about_sizes(error)
        return self._has_gaps and isinstance(error, NameError)

    def may_decide_a_launch(self) -> bool:
        """Whether the code that is running now is under test, or prepares a launch."""
        return bool(
            place_under_test(self._under_test) or (self.guards and self.guards[-1].statement.role == Role.PREPARES)
        )

    def passes_over(self, guard: _Guard, error: BaseException) -> bool:
        statement = guard.statement
        judges_hollow_data = guard.read_floats and statement.role == Role.ASIDE and isinstance(error, AssertionError)
        is_passed = isinstance(error, _Abandon) or judges_hollow_data or self._is_harmless(statement, error)
        self._has_gaps |= is_passed and not statement.is_check
        return is_passed

    def _count(self, guard: _Guard, function: Any, args: tuple[Any, ...]) -> None:
        role, name = guard.statement.role, getattr(function, "__name__", "")
        if args and isinstance(args[0], torch.Tensor):
            with torch._C.DisableTorchFunction():
                is_float = args[0].is_floating_point()
            guard.wrote_integers |= not is_float and bool(_IN_PLACE.fullmatch(name))
            guard.read_floats |= is_float and name not in _ABOUT_LAYOUT
        guard.calls += 1
        if role == Role.LAUNCHES or guard.calls <= _MOST_CALLS[role] or place_under_test(self._under_test):
            return
        if role == Role.ASIDE and not guard.wrote_integers:  # half a table of indices would be a wrong input
            raise _Abandon
        if guard.calls > _MOST_CALLS[Role.PREPARES]:
            raise Stop("the test loops too long in Python before its launch")

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if self._variant.dry and self.guards:
            self._count(self.guards[-1], function, args)
        result = function(*args, **(kwargs or {}))
        if self._variant.dry and isinstance(result, torch.Tensor) and (place := place_under_test(self._under_test)):
            self._watcher.hold(result, place)
        self.scaling.see(function, args, result)
        return result
