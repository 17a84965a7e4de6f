"""Checks that a call gives the same results whatever the layout of its inputs, where the test has no reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton_san.explore.oracles.replays import KeptCall, can_be_kept, launches_since, side_of
from triton_san.hooks.arguments import tensors_in
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.comparisons import Comparison, Operand
from triton_san.host.wide.session import WideRun
from triton_san.host.wide.twins import is_plain
from triton_san.host.wide.verdicts import FailureCause, Measurement
from triton_san.report import comparisons as section

_CALLS_KEPT = 3


@dataclass(frozen=True)
class _Pair:
    as_written: KeptCall
    laid_out: KeptCall
    launches: int  # a mask


class LayoutOracle:
    def __init__(self, run: WideRun) -> None:
        self._run, self._pairs = run, list[_Pair]()

    def call(self, lay_out: Callable[..., Any], callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Makes the call through `lay_out`, which takes the callee first, and keeps it in both layouts."""
        if len(self._pairs) >= _CALLS_KEPT or not can_be_kept(args, kwargs):
            return lay_out(callee, *args, **kwargs)
        as_written, count = KeptCall.of(callee, args, kwargs), len(self._run.launches.records)

        def keep(*changed: Any, **named: Any) -> Any:
            laid_out, result = KeptCall.of(callee, changed, named), callee(*changed, **named)
            pairs = zip(tensors_in((args, kwargs)), tensors_in((changed, named)), strict=True)
            if any(old is not new for old, new in pairs) and (launches := launches_since(self._run, count)):
                self._pairs.append(_Pair(as_written, laid_out, launches))
            return result

        return lay_out(keep, *args, **kwargs)

    def _results(self, call: KeptCall) -> list[Operand]:
        """Its arguments count too, since some may be outputs."""
        args, kwargs = call.fresh_arguments()
        tensors = list(tensors_in((call.run(args, kwargs), args, kwargs)))
        with unseen():
            tensors = [one for one in tensors if is_plain(one) and one.is_floating_point() and one.numel()]
        return [side_of(self._run, one) for one in tensors]

    def _measure(self, pair: _Pair, ours: list[Operand], theirs: list[Operand]) -> list[Measurement]:
        return [
            Measurement(Comparison(pair.laid_out.site, mine, other, None, False, False), self._run.twins)
            for mine, other in zip(ours, theirs, strict=True)
            if mine.lineage.launches and mine.wide.shape == other.wide.shape
        ]

    def _judge(self, pair: _Pair) -> None:
        judge, expected = self._run.judge, self._results(pair.as_written)
        if pair.as_written.random_state.has_torch_drawn():
            return  # random streams follow the layout
        found, again = self._results(pair.laid_out), self._results(pair.as_written)
        with unseen():
            if not all(one.agrees for one in self._measure(pair, again, expected)):
                return  # the call keeps some state
            for measured in self._measure(pair, found, expected):
                may_differ = measured.is_random or measured.is_stepped or measured.has_ties
                if measured.agrees or may_differ or judge.spoiler_among(measured.ours.lineage.launches):
                    continue
                if measured.rule_on_failure().cause is FailureCause.WRONG:
                    claim = "depends on the layout of the inputs, by more than rounding explains"
                    finding = judge.wrong_result(measured, claim, "with the test's own layout it is")
                    judge.findings += filter(None, [finding])
                    return judge.enter(pair.laid_out.site.stack, section.WRONG)

    def judge(self, vouched: int) -> None:
        """`vouched` has the launches whose results a reference has judged."""
        for pair in (one for one in self._pairs if one.launches & ~vouched):
            try:
                self._judge(pair)
            except Exception as error:  # the program's own code has run, in a way that it may not allow
                reason = f"of two layouts: a second call raised {type(error).__name__}"
                self._run.judge.enter(pair.laid_out.site.stack, section.NOT_JUDGED, reason)
