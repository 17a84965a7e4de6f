"""Turns a wide run on and off in this process."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from torch import Tensor

from triton_san import settings
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import Function, Rule
from triton_san.hooks.unseen import unseen
from triton_san.host.wide import arrays, comparisons, failures
from triton_san.host.wide.judge import Invention, Judge, Judged
from triton_san.host.wide.launches import LaunchMirror
from triton_san.host.wide.operators import OperatorMirror, thread
from triton_san.host.wide.twins import BLANK, Lineage, Twins, is_plain
from triton_san.launch import events
from triton_san.launch.trials import in_trial
from triton_san.launch.tuning import naming
from triton_san.report.finding import Finding
from triton_san.report.kinds import ERROR, Fact
from triton_san.report.recorder import recorder
from triton_san.report.suppressions import is_suppressed

_GIVES_A_NUMBER = (Tensor.item, Tensor.__float__)
_EXPORTS = (Tensor.numpy, Tensor.__array__, Tensor.tolist)
_NUMBERS_KEPT = 256


class WideRun:
    """One wide run, from its creation until `finish`. Its findings go to the recorder.

    With `explores` it also looks for what a passing comparison hides.
    """

    def __init__(self, invention: Invention | None = None, explores: bool = False) -> None:
        self.twins, self._known = Twins(), invention.known if invention else frozenset()
        self._is_invented, self.is_comparing = bool(invention), True
        self._operators = OperatorMirror(self.twins)
        self.launches = LaunchMirror(self.twins, self._wide_number)
        self.judge = Judge(self.twins, self.launches.records, invention, explores)
        self._finder = comparisons.ComparisonFinder(self.twins, self.judge.receive)
        self._arrays = arrays.ArrayWatcher(self.twins, self._finder)
        # What `item` has given, by its id: the float itself, which keeps the id its own, its twin, and its lineage
        self._numbers: OrderedDict[int, tuple[float, float, Lineage]] = OrderedDict()
        calls.subscribe(calls.CallStage.WIDE, self._see_call)
        events.interpose(events.LaunchStage.WIDE, self.launches)
        recorder.rewriters.append(self._see_finding)

    def _wide_number(self, value: Any) -> tuple[Any, Lineage]:
        return self._numbers[id(value)][1:] if id(value) in self._numbers else (value, BLANK)

    def _see_finding(self, finding: Finding) -> Finding:
        spoils = finding.has(Fact.SPOILS_RESULTS) or (self._is_invented and finding.has(Fact.SPOILS_WHEN_NEW))
        is_new_warning = spoils and finding.identity not in self._known
        is_fault = finding.severity == ERROR and not finding.has(Fact.SYMPTOM)
        if (is_fault or is_new_warning) and not is_suppressed(finding, settings.current().suppressions):
            self.judge.spoilers.setdefault(finding.kernel, finding)
        return finding

    def _see_export(self, function: Function, tensor: Tensor, result: Any) -> None:
        if function not in _GIVES_A_NUMBER:
            self._arrays.see_export(tensor, result)
        elif type(result) is float:
            twin = self.twins.of(tensor)
            self._numbers[id(result)] = result, twin.view(tensor).item(), twin.lineage
            if len(self._numbers) > _NUMBERS_KEPT:
                self._numbers.popitem(last=False)

    def _see_call(self, rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if function is thread.forwarded or getattr(function, "__name__", "") == "__get__":
            thread.forwarded = None
            return rule(function, args, kwargs)
        if function in comparisons.FUNCTIONS and self.is_comparing and not in_trial.get():
            with unseen():
                self._finder.see_call(function, args, kwargs)
            if function in comparisons.CLOSE:  # its many steps would each run on the twins, for a result of truths
                return rule(function, args, kwargs)
        outer = thread.numbers
        if self._numbers:
            given = (one for one in (*args, *kwargs.values()) if id(one) in self._numbers)
            thread.numbers = {one: self._wide_number(one) for one in given}
        try:
            with self._operators.watching():
                result = rule(function, args, kwargs)
        finally:
            thread.numbers = outer
        if function in _GIVES_A_NUMBER or function in _EXPORTS:
            with unseen():
                if is_plain(args[0]):
                    self._see_export(function, args[0], result)
        return result

    def _report(self) -> None:
        while self.judge.findings:
            finding = self.judge.findings.pop(0)
            with naming(finding.config):
                recorder.report(finding)

    def fail(self, error: BaseException) -> None:
        """Judges the comparison that made the program raise, if one did."""
        if failures.may_be_a_failed_comparison(error):
            with unseen():
                self.judge.fail(error)
            self._report()

    def settle(self) -> None:
        """Judges the comparisons so far as having passed."""
        with unseen():
            self.judge.finish()
        self._report()

    def finish(self) -> Judged:
        calls.unsubscribe(self._see_call)
        events.withdraw(self.launches)
        recorder.rewriters.remove(self._see_finding)
        self._arrays.close()
        self.settle()
        return self.judge.judged
