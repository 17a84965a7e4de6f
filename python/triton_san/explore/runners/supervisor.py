"""Steers a test through an invented input: past its own asserts, and in a dry run past its reference code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import CodeType, TracebackType
from typing import Any

import torch

from triton_san.explore.engine.variant import GRADIENTS, INPUTS, Variant, group_of
from triton_san.explore.inputs.layouts import Layouts
from triton_san.explore.inputs.values import Scaling
from triton_san.explore.oracles import blame
from triton_san.explore.oracles.ranges import RangeOracle
from triton_san.explore.runners.rewriting import Rewritten, Statement
from triton_san.explore.runners.source import StatementRole
from triton_san.explore.runners.watcher import Watcher
from triton_san.hooks import effects
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import Function, Rule
from triton_san.hooks.operators import OperatorStage, watching
from triton_san.process.callers import innermost_line_in

# Calls into torch that one statement may make in a dry run. They are counted, not timed, so that runs repeat.
_MOST_CALLS = {StatementRole.ASIDE: 300, StatementRole.PREPARES: 10_000}
_ABOUT_LAYOUT = {"__get__", "__len__", "size", "dim", "numel", "stride", "element_size", "is_contiguous"}


class Stop(BaseException):
    """Ends a variant for a reason of ours. The test can't catch it by accident."""


class _Abandon(BaseException):
    """Leaves one statement unfinished."""


class _Guard:
    """The context of one running statement."""

    def __init__(self, supervisor: Supervisor, statement: Statement) -> None:
        self.supervisor, self.statement = supervisor, statement
        self.calls = 0
        self.wrote_integers = self.read_floats = False

    def __enter__(self) -> None:
        self.supervisor.guards.append(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        self.supervisor.guards.remove(self)
        return error is not None and self.supervisor.passes_over(self, error)


class Supervisor:
    """What the rewritten test calls around each of its statements, and for each of its calls towards a launch."""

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
        self.ranges = RangeOracle(under_test)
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
        is_check = any(map(blame.is_failed_check, chain)) and not (isinstance(error, Stop) or blame.is_skip(error))
        return is_check and self._reach.launches > 0 and not any(map(self.is_from_code_under_test, chain))

    def _is_harmless(self, statement: Statement, error: BaseException) -> bool:
        if statement.follows_launch and statement.role != StatementRole.PREPARES and self.is_own_assert(error):
            return True
        if not isinstance(error, Exception) or self.is_from_code_under_test(error):
            return False
        is_precondition = isinstance(error, (AssertionError, ValueError)) and not statement.follows_launch
        if is_precondition or not (statement.role == StatementRole.ASIDE or statement.is_check):
            return False
        # Hollow tensors upset reference code in many ways. Only its complaints about sizes are about the input.
        if self._variant.dry:
            return not blame.is_about_sizes(error)
        return self._has_gaps and isinstance(error, NameError)

    def may_decide_a_launch(self) -> bool:
        """Whether the code that is running now is under test, or prepares a launch."""
        return bool(
            innermost_line_in(self._under_test)
            or (self.guards and self.guards[-1].statement.role == StatementRole.PREPARES)
        )

    def passes_over(self, guard: _Guard, error: BaseException) -> bool:
        statement = guard.statement
        judges_hollow_data = (
            guard.read_floats and statement.role == StatementRole.ASIDE and isinstance(error, AssertionError)
        )
        is_passed = isinstance(error, _Abandon) or judges_hollow_data or self._is_harmless(statement, error)
        self._has_gaps |= is_passed and not statement.is_check
        return is_passed

    def _count(self, guard: _Guard, function: Function, args: Args) -> None:
        role, name = guard.statement.role, getattr(function, "__name__", "")
        guard.read_floats |= _holds_floats(args) is True and name not in _ABOUT_LAYOUT
        guard.calls += 1
        if role == StatementRole.LAUNCHES or guard.calls <= _MOST_CALLS[role] or innermost_line_in(self._under_test):
            return
        if role == StatementRole.ASIDE and not guard.wrote_integers:  # half a table of indices would be a wrong input
            raise _Abandon
        if guard.calls > _MOST_CALLS[StatementRole.PREPARES]:
            raise Stop("the test loops too long in Python before its launch")

    def _note_integer_writes(self, operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
        self.guards[-1].wrote_integers |= any(
            not one.is_floating_point() for one in effects.written_by(operator, args, kwargs)
        )
        return operator(*args, **kwargs)

    def see_call(self, rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
        """Surrounds each of the test's calls into torch."""
        with ExitStack() as stack:
            if self._variant.dry and self.guards:
                self._count(self.guards[-1], function, args)
                if _holds_floats(args) is False and not self.guards[-1].wrote_integers:
                    stack.enter_context(watching(OperatorStage.OBSERVERS, self._note_integer_writes))
            result = rule(function, args, kwargs)
        if not self._variant.dry:
            self.ranges.see(function, args, result)
        elif isinstance(result, torch.Tensor) and (place := innermost_line_in(self._under_test)):
            self._watcher.hold(result, place)
        self.scaling.see(function, result)
        return result


def _holds_floats(args: Args) -> bool | None:
    """Whether a call's first argument holds floats, or None if that is no tensor."""
    with torch._C.DisableTorchFunction():
        return args[0].is_floating_point() if args and isinstance(args[0], torch.Tensor) else None
