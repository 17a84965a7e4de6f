"""Steers a test through an invented input: past its own asserts, and in a dry run past its reference code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import Any

import torch

from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.parameters import substitute
from triton_san.explore.engine.ties import root_of
from triton_san.explore.engine.variant import CONTEXTS, GRADIENTS, INPUTS, KEYWORDS, LAYOUTS, Variant
from triton_san.explore.inputs import contexts
from triton_san.explore.inputs.dtypes import TypeChanges
from triton_san.explore.inputs.gradients import GradientChanges
from triton_san.explore.inputs.layouts import Layouts
from triton_san.explore.inputs.options import KeywordChanges, entry_function
from triton_san.explore.inputs.tables import TableChanges
from triton_san.explore.inputs.values import ValueChanges
from triton_san.explore.oracles import blame, crashes
from triton_san.explore.oracles.ranges import RangeOracle
from triton_san.explore.oracles.results import ResultOracle
from triton_san.explore.runners.rewriting import Rewritten, Statement
from triton_san.explore.runners.source import StatementRole
from triton_san.explore.runners.watcher import Watcher
from triton_san.hooks import effects
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import Function, Rule
from triton_san.hooks.operators import OperatorStage, watching
from triton_san.process.callers import innermost_line_in
from triton_san.report.finding import Finding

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
        self, variant: Variant, rewritten: Rewritten, as_written: Outcome, watcher: Watcher, outcome: Outcome
    ) -> None:
        assert as_written.call_sites
        under_test, name_member = as_written.call_sites.under_test, outcome.members.__setitem__
        self._variant, self._rewritten, self._under_test = variant, rewritten, under_test
        self._watcher, self._reach, self._name_member = watcher, watcher.reach, name_member
        has_layouts = any(value in LAYOUTS for value in (*variant.values_of(INPUTS), *variant.values_of(GRADIENTS)))
        self._layouts = Layouts(variant, watcher.reach, name_member) if has_layouts else None
        self.values = ValueChanges(variant, under_test, as_written.reach.floats, name_member)
        self.tables = TableChanges(variant, under_test, name_member)
        self._types = TypeChanges(variant, under_test, as_written.habits.float_type, name_member)
        self._gradients = GradientChanges(variant, under_test, name_member)
        self._keywords = KeywordChanges(variant, outcome)
        self.ranges = RangeOracle(under_test)
        self.results: ResultOracle | None = None  # once the run is wide
        self.guards: list[_Guard] = []
        self.changes = variant.values  # to the test's parameters
        self.crash: Finding | None = None
        self._has_gaps = False  # a statement was left unfinished, so later ones may lack their variables

    @property
    def reference_follows(self) -> bool:
        """Whether what the test expects is still the right result. If not, only the other oracles may judge."""
        is_hidden = self._variant.values_of(KEYWORDS) or self._variant.values.get(CONTEXTS) == "autocast"
        return not (is_hidden or self._gradients.is_one_sided or self.values.has_open_order)

    def written(self, subject: str, value: Any) -> Any:
        return substitute(subject, value, self.changes)

    def rounds(self, loop: tuple[str | tuple[str, ...], int], rounds: Any) -> Any:
        """Returns what a loop goes through: all its rounds, or only the one that the input changes."""
        subjects, position = loop
        if {*map(root_of, self.changes)}.isdisjoint([subjects] if isinstance(subjects, str) else subjects):
            return rounds
        chosen = rounds[position]
        return [self.written(subjects, chosen) if isinstance(subjects, str) else [*map(self.written, subjects, chosen)]]

    def statement(self, index: int) -> _Guard:
        return _Guard(self, self._rewritten.statements[index])

    def call(self, index: int, callee: Any) -> Any:
        site = self._rewritten.calls[index]
        if not callable(callee) or getattr(inspect.unwrap(callee), "__code__", None) in self._rewritten.launching:
            return callee
        if self._variant.dry and site.labels:
            return partial(self._hold_and_call, index, callee)
        function, context = entry_function(callee, self._under_test), self._variant.values.get(CONTEXTS)
        if function and site.launches and context in ("autocast", "compile") and not isinstance(callee, type):
            self._name_member(CONTEXTS, f"the call of `{site.callee}` at {site.place}")
            callee = partial(self._call_within, str(context), callee)
        if function:
            callee = partial(self._keywords.call, function, callee)
        if self._layouts and self.results and site.launches:
            return partial(self.results.layouts.call, partial(self._layouts.call, site), callee)
        return partial(self._layouts.call, site, callee) if self._layouts else callee

    def _call_within(self, context: str, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._watcher.is_in_compiled_call = context == "compile"
        try:
            return contexts.within(context, callee)(*args, **kwargs)
        finally:
            self._watcher.is_in_compiled_call = False

    def _hold_and_call(self, index: int, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for key, value in (*enumerate(args), *kwargs.items()):
            self._watcher.hold(value, (index, key))
        return callee(*args, **kwargs)

    def operand(self, index: int, evaluate: Callable[[], Any]) -> Any:
        with self.statement(index):
            return evaluate()
        return None

    def is_from_code_under_test(self, error: BaseException) -> bool:
        return blame.passed_through(error, {*self._under_test, self._call_within.__code__})

    def note_crash(self, error: BaseException) -> bool:
        """Keeps the first crash of the code under test. Returns whether this exception is it."""
        if self.crash or not self.is_from_code_under_test(error):
            return False
        self.crash = crashes.as_crash(error, self._variant)
        return bool(self.crash)

    def note_failure(self, error: BaseException) -> None:
        """Has the wide run judge the comparison that an exception of the test's own comes from."""
        if self.results and not (self.crash or self.is_from_code_under_test(error)):
            self.results.fail(error)

    def follows_from_crash(self, error: BaseException) -> bool:
        """The test goes on after a crash, since its reference may yet refuse the input. It lacks a result, though."""
        lacks_result = isinstance(error, (NameError, TypeError, AttributeError, AssertionError))
        is_theirs = isinstance(error, Exception) and self.is_from_code_under_test(error)
        return bool(self.crash) and (lacks_result or is_theirs)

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
        if (not statement.is_caught and self.note_crash(error)) or self.follows_from_crash(error):
            return True
        judges_hollow_data = (
            guard.read_floats and statement.role == StatementRole.ASIDE and isinstance(error, AssertionError)
        )
        is_passed = isinstance(error, _Abandon) or judges_hollow_data or self._is_harmless(statement, error)
        if is_passed and not statement.is_caught:
            self.note_failure(error)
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
            args, kwargs = self._gradients.change(function, args, kwargs)
            result = rule(function, args, kwargs)
        result = self._types.convert(function, result, lambda dtype: rule(function, args, kwargs | {"dtype": dtype}))
        if not self._variant.dry:
            self.ranges.see(function, args, result)
        elif isinstance(result, torch.Tensor) and (place := innermost_line_in(self._under_test)):
            self._watcher.hold(result, place)
        is_changed = bool(self._layouts and self._layouts.see(function, result))
        is_changed |= self.values.see(function, result) | self.tables.see(function, args, kwargs, result)
        if is_changed and self.results:
            self.results.take_input(result, self.values.planted)
        return result


def _holds_floats(args: Args) -> bool | None:
    """Whether a call's first argument holds floats, or None if that is no tensor."""
    with torch._C.DisableTorchFunction():
        return args[0].is_floating_point() if args and isinstance(args[0], torch.Tensor) else None
