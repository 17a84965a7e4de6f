"""Explores one test, whatever its framework: watches it as written, searches, and reports."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType

from triton_san import settings
from triton_san.cards import card_for
from triton_san.explore.engine import variant
from triton_san.explore.engine.budget import Budget
from triton_san.explore.engine.outcome import CallSites, Outcome, Verdict
from triton_san.explore.engine.parameters import Parameters
from triton_san.explore.engine.search import Search
from triton_san.explore.engine.strategy import SearchContext
from triton_san.explore.engine.variant import Variant, group_of
from triton_san.explore.inputs import FAMILIES
from triton_san.explore.runners import rerun
from triton_san.explore.runners.forks import Allowance, run_apart
from triton_san.explore.runners.rerun import ExploredTest, Rerun, RunTest
from triton_san.explore.runners.rewriting import Rewritten
from triton_san.launch.tuning import naming
from triton_san.process.progress import Progress
from triton_san.report.finding import Invented
from triton_san.report.recorder import recorder

SECTION = "explored"

_HANGS_IN_A_BUDGET = 6
_LEAST_PATIENCE = 3
_SHORTEST_SHARE = 0.05
_AS_WRITTEN = Allowance(in_all=1800, between_saves=math.inf, most_bytes=math.inf, idle=10)


@dataclass
class FunctionHistory:
    """What the earlier parameter sets of one test function have reached and found."""

    lines: set[Hashable] = field(default_factory=set)
    specialisations: set[Hashable] = field(default_factory=set)
    findings: set[Hashable] = field(default_factory=set)


class Exploration:
    """The exploring of one parameter set. Call `observe`, then `search`, and after the test's real run `report`."""

    as_written: Outcome
    _test: ExploredTest
    _search: Search

    def __init__(self, test_id: str, function_id: str, history: FunctionHistory, progress: Progress) -> None:
        self._test_id, self._function_id, self._history, self._progress = test_id, function_id, history, progress
        self._chosen = settings.current()
        self.has_searched = False

    def observe(self, run: RunTest, function: FunctionType) -> CallSites | None:
        """Runs the test as written, in a fork. Returns whose code made its launches, if it can be explored."""
        self._run_test, self._function = run, function
        work, tick = partial(rerun.observe, run, function), partial(self._progress.show, "watching it as written")
        self.as_written = run_apart(work, self._chosen.autotune, _AS_WRITTEN, tick)
        return self.as_written.call_sites if self.as_written.ran and self.as_written.reach.launches else None

    def _allowance(self, tried: Variant, budget: Budget, share: float) -> Allowance:
        if self._chosen.input:
            return Allowance(math.inf, math.inf)
        hangs = sum(outcome.is_late for outcome in self._search.outcomes.values())  # where one input hangs, many may
        usual = budget.seconds / _HANGS_IN_A_BUDGET
        patience = max(usual / 2**hangs, 2 * min(self.as_written.seconds, usual), _LEAST_PATIENCE)
        # A dry run of the test itself has slices of kernels to compile, and no reason to hang.
        return Allowance(share - self._search.spent + budget.left(), patience if tried.changes else math.inf)

    def _run(self, budget: Budget, share: float, tried: Variant) -> Outcome:
        state = f"input {len(self._search.outcomes) + 1}, {len(self._search.witnesses)} found, trying {tried}"
        return run_apart(
            lambda save: Rerun(self._test, tried, save).run(),
            self._chosen.autotune if tried.all_configs else "first",
            self._allowance(tried, budget, share),
            partial(self._progress.show, state),
        )

    def search(self, parameters: Parameters, rewritten: Rewritten, budget: Budget) -> None:
        """Spends this set's share of the budget, or runs the one input of `--input`."""
        from triton_san.compile.keys import toolchain_key

        toolchain_key()  # each fork would work it out again
        reach, history, chosen = self.as_written.reach, self._history, self._chosen
        assert self.as_written.call_sites
        self._test = ExploredTest(
            self._run_test, self._function, parameters, rewritten, self.as_written.call_sites, reach
        )
        share = budget.take(
            2 if reach.lines - history.lines else 4 if reach.specialisations - history.specialisations else None
        )
        history.lines |= reach.lines
        history.specialisations |= reach.specialisations
        context = SearchContext(parameters, reach, card_for(chosen.arch).memory if chosen.tool == "asan" else 0)
        known = {finding.identity for finding in self.as_written.findings}
        search = self._search = Search(
            context, FAMILIES, partial(self._run, budget, share), lambda one: one.identity not in known
        )
        if not chosen.input:
            search.explore(share if share > _SHORTEST_SHARE else 0, history.findings)
        elif given := self._given_input(chosen.input):
            search.attempt(given)
        budget.settle(share, search.spent)
        history.findings |= search.witnesses.keys()
        self.has_searched = True

    def _given_input(self, text: str) -> Variant | None:
        given = replace(variant.parse(text), all_configs=self._chosen.autotune == "all")
        numbers, name = self._test.parameters.originals, self._test_id.rpartition("::")[2]
        if unknown := [subject for subject in given.values if not group_of(subject) and subject not in numbers]:
            has = ", ".join(numbers) or "none"
            recorder.note_unchecked(f"--input: {unknown[0]} is no number among the parameters of {name} ({has})")
            return None
        return given

    def _add_to_section(self) -> None:
        search, parameters = self._search, self._test.parameters
        by_verdict: dict[Verdict, list[dict[str, str]]] = {verdict: [] for verdict in Verdict}
        for tried, outcome in search.outcomes.items():
            if not outcome.ran or outcome.members or not any(map(group_of, tried.values)):  # or it changed nothing
                by_verdict[outcome.verdict].append({"input": str(tried), "reason": outcome.reason})
        has_sizes = bool(parameters.sizes) or any(map(parameters.limits.is_fixed, parameters.originals))
        entry = {
            "test": self._test_id,
            "function": self._function_id,
            "seconds": round(search.spent, 1),
            "tried": [one["input"] for one in by_verdict[Verdict.RAN]],
            "refused": by_verdict[Verdict.REFUSED],
            "stopped": by_verdict[Verdict.STOPPED] + by_verdict[Verdict.FAILED],
            "not_reached": [*(one["input"] for one in by_verdict[Verdict.CUT]), *map(str, search.not_reached())],
            "not_varied": [one for one in parameters.originals if one not in parameters.sizes | parameters.floats],
            "unchecked": list(dict.fromkeys(search.gaps())),
            "has_sizes": has_sizes,
        }
        recorder.add_fact(SECTION, [entry])
        if entry["unchecked"]:
            recorder.note_unchecked(f"some invented inputs of {self._function_id}, as its block below says")
        if not (has_sizes or self._chosen.input):
            recorder.note_unchecked("other sizes for the tests that have no size which --explore can vary")

    def report(self, command_for: Callable[[Variant, bool], str]) -> None:
        """Submits what was found. `command_for` gives the command that runs a variant, told whether it tunes."""
        self._add_to_section()
        for witness in self._search.witnesses.values():
            finding, found_with = witness.finding, witness.variant
            command = command_for(found_with, self._search.outcomes[found_with].reach.is_tuned)
            words = found_with.describe(self._test.parameters.originals, witness.members)
            notes = [*finding.notes, f"with an invented input: {words}", f"to see it again: {command}"]
            finding = replace(finding, notes=notes, invented=Invented(str(found_with), words, command))
            with naming(finding.config):
                halts = recorder.submit(finding, partial(getattr, finding, "runtime_report"))
            if halts:
                recorder.halt()
