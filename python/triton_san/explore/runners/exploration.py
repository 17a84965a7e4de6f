"""Explores one test, whatever its framework: watches it as written, searches, and reports."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType

from triton_san import settings
from triton_san.cards import card_for
from triton_san.compile.keys import toolchain_key
from triton_san.explore.engine import variant
from triton_san.explore.engine.budget import Budget
from triton_san.explore.engine.memory import SearchMemory
from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.search import Search
from triton_san.explore.engine.shrinking import score
from triton_san.explore.engine.strategy import SearchContext
from triton_san.explore.engine.variant import CONTEXTS, Value, Variant, group_of
from triton_san.explore.inputs import FAMILIES
from triton_san.explore.oracles import results
from triton_san.explore.oracles.symptoms import without_symptoms
from triton_san.explore.runners import rerun
from triton_san.explore.runners.forks import MOST_MEMORY, Allowance, Fork
from triton_san.explore.runners.pool import ForkPool, usable_cores
from triton_san.explore.runners.recall import Recall
from triton_san.explore.runners.rerun import ExploredTest, Rerun, RunTest
from triton_san.explore.runners.rewriting import Rewritten
from triton_san.host.wide import explaining
from triton_san.launch.tuning import naming
from triton_san.process.progress import Progress
from triton_san.report import comparisons
from triton_san.report.finding import Invented
from triton_san.report.recorder import recorder

SECTION = "explored"

_HANGS_IN_A_BUDGET = 6
_LEAST_PATIENCE = 3
_SHORTEST_SHARE = 0.05
_SECONDS_AS_WRITTEN = 1800
_SLOW_CONTEXTS: dict[Value | None, int] = {"compile": 4, "again": 2}  # times the patience for any other input
_IDLE_AS_WRITTEN = 10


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
    _context: SearchContext

    def __init__(self, test_id: str, function_id: str, history: FunctionHistory, progress: Progress) -> None:
        self._test_id, self._function_id, self._history, self._progress = test_id, function_id, history, progress
        self._chosen = settings.current()
        self.has_searched = False

    def _run_as_written(self, is_wide: bool) -> Outcome:
        """Runs the test with its own input, in a fork. Only a wide run has a bound on its memory."""
        work = partial(rerun.observe, self._run_test, self._code, is_wide)
        allowance = Allowance(math.inf, MOST_MEMORY if is_wide else math.inf, _IDLE_AS_WRITTEN)
        with closing(ForkPool(lambda _: Fork(work, self._chosen.autotune, allowance), 1)) as pool:
            return pool.run(Variant(), (), _SECONDS_AS_WRITTEN, partial(self._progress.show, "watching it as written"))

    def observe(self, run: RunTest, code: CodeType) -> bool:
        """Runs the test as written, in a fork. Returns whether it can be explored."""
        self._run_test, self._code = run, code
        self.as_written = self._run_as_written(results.is_wanted(Variant()))
        if self.as_written.is_too_large:
            recorder.note_unchecked(f"the results of {self._test_id} as written: in float64 {self.as_written.reason}")
            self.as_written = self._run_as_written(is_wide=False)
        return bool(self.as_written.call_sites and self.as_written.ran and self.as_written.reach.launches)

    def report_as_written(self) -> bool:
        """Submits what the wide run of the test's own input found. Returns whether a comparison failed in it."""
        entries = self.as_written.judged.entries if self.as_written.judged else []
        explaining.submit(self.as_written.findings)
        comparisons.publish(entries)
        return any(entry["failed"] for entry in entries)

    def leave(self, reason: str) -> None:
        recorder.add_fact(SECTION, [{"test": self._test_id, "function": self._function_id, "left_alone": reason}])

    @property
    def launches_itself(self) -> bool:
        return bool(self.as_written.call_sites and self.as_written.call_sites.own_kernels and self.as_written.ran)

    def leave_unobserved(self) -> None:
        """Says why a test that launched kernels, and passed, showed none to `observe`."""
        if self.launches_itself:
            return self.leave("it launches its kernels itself")
        cause = "it launched nothing" if self.as_written.ran else self.as_written.reason
        recorder.note_unchecked(f"other inputs for {self._function_id}, which can't run in a sandboxed fork: {cause}")
        self.leave("it can't run in a sandboxed fork")

    def _allowance(self, tried: Variant, budget: Budget) -> Allowance:
        # A dry run of the test itself has slices of kernels to compile, and no reason to hang.
        if self._chosen.input or not tried.changes:
            return Allowance(math.inf)
        hangs = sum(outcome.is_late for outcome in self._search.outcomes.values())  # where one input hangs, many may
        usual = budget.seconds / _HANGS_IN_A_BUDGET
        patience = max(usual / 2**hangs, 2 * min(self.as_written.seconds, usual), _LEAST_PATIENCE)
        return Allowance(patience * _SLOW_CONTEXTS.get(tried.values.get(CONTEXTS), 1))

    def _start(self, budget: Budget, tried: Variant) -> Fork:
        return Fork(
            lambda save: Rerun(self._test, tried, save).run(),
            self._chosen.autotune if tried.all_configs else "first",
            self._allowance(tried, budget),
        )

    def _run(
        self, pool: ForkPool, seconds: Callable[[], float], tried: Variant, upcoming: Iterable[Variant]
    ) -> Outcome:
        state = f"input {len(self._search.outcomes) + 1}, {len(self._search.witnesses)} found, trying {tried}"
        return pool.run(tried, upcoming, seconds(), partial(self._progress.show, state))

    def _recall(self, key: Iterable[str]) -> Recall:
        reach, parameters = self.as_written.reach, self._test.rewritten.parameters
        reached = {line[0] for line in reach.lines if isinstance(line, tuple)}
        facts = parameters.sets, parameters.limits, sorted(map(repr, reach.lines | reach.specialisations))
        return Recall(key, {self._code.co_filename, *self.as_written.habits.files, *reached}, facts)

    def search(self, rewritten: Rewritten, budget: Budget, key: Iterable[str]) -> None:
        """Spends this set's share of the budget, or runs the one input of `--input`. `key` names it in the cache."""
        toolchain_key()  # each fork would work it out again
        reach, history, chosen = self.as_written.reach, self._history, self._chosen
        self._test = ExploredTest(self._run_test, self._code, rewritten, self.as_written)
        share = budget.take(
            2 if reach.lines - history.lines else 4 if reach.specialisations - history.specialisations else None
        )
        history.lines |= reach.lines
        history.specialisations |= reach.specialisations
        card_memory = card_for(chosen.arch).memory if chosen.tool == "asan" else 0
        judged = self.as_written.judged
        is_approximate = bool(judged and any(one.finding for one in judged.baselines.values()))
        context = SearchContext(rewritten.parameters, reach, card_memory, self.as_written.habits, is_approximate)
        known = {finding.identity for finding in self.as_written.findings}
        recall = None if chosen.input else self._recall(key)
        memory = recall.load() if recall else SearchMemory()

        def seconds_left() -> float:
            is_owed = chosen.input or len(self._search.outcomes) < len(memory.witnesses)
            return math.inf if is_owed else share - self._search.spent + budget.left()

        with closing(ForkPool(partial(self._start, budget), usable_cores())) as pool:
            run = partial(self._run, pool, seconds_left)
            search = self._search = Search(context, FAMILIES, run, lambda one: one.identity not in known, memory)
            if recall:
                search.explore(share if share > _SHORTEST_SHARE else 0, history.findings)
                for early in list(pool.finished):
                    search.attempt(early)
                recall.save(search.memory())
            elif given := self._given_input(str(chosen.input)):
                search.attempt(given, is_asked_for=True)
        budget.settle(share, search.spent)
        history.findings |= search.witnesses.keys()
        self._context, self.has_searched = context, True

    def _given_input(self, text: str) -> Variant | None:
        given = replace(variant.parse(text), all_configs=self._chosen.autotune == "all")
        known, name = self._test.rewritten.parameters.leaves, self._test_id.rpartition("::")[2]
        if unknown := [subject for subject in given.values if not group_of(subject) and subject not in known]:
            has = ", ".join(known) or "none"
            recorder.note_unchecked(f"--input: {unknown[0]} is not among the parameters of {name} ({has})")
            return None
        return given

    def _add_to_section(self) -> None:
        search, parameters = self._search, self._test.rewritten.parameters
        by_verdict: dict[Verdict, list[dict[str, str]]] = {verdict: [] for verdict in Verdict}
        for tried, outcome in search.outcomes.items():
            has_changed = outcome.members or not any(map(group_of, tried.values))
            if str(tried) and (has_changed or not outcome.ran):
                by_verdict[outcome.verdict].append({"input": str(tried), "reason": outcome.reason})
        has_sizes = bool(parameters.sizes) or any(map(parameters.limits.is_fixed, parameters.originals))
        unreached = [*(one["input"] for one in by_verdict.pop(Verdict.CUT)), *map(str, search.not_reached())]
        reached = {one["input"] for cases in by_verdict.values() for one in cases}
        varied = {*parameters.sizes, *parameters.floats, *parameters.options}
        entry = {
            "test": self._test_id,
            "function": self._function_id,
            "seconds": round(search.spent, 1),
            "tried": [one["input"] for one in by_verdict[Verdict.RAN]],
            "refused": by_verdict[Verdict.REFUSED],
            "stopped": by_verdict[Verdict.STOPPED] + by_verdict[Verdict.FAILED],
            "not_reached": [one for one in dict.fromkeys(unreached) if one not in reached],
            "remembered": len(search.recalled),
            "not_varied": [one for one in parameters.originals if one not in varied],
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
        for outcome in (one for one in self._search.outcomes.values() if one.ran and one.judged):
            assert outcome.judged
            recorder.add_fact(comparisons.NAME, comparisons.of_invented_input(outcome.judged.entries))
        for witness in without_symptoms(self._search.witnesses.values()):
            finding, found_with = witness.finding, witness.variant
            command = command_for(found_with, self._search.outcomes[found_with].reach.is_tuned)
            words = found_with.describe(self._test.rewritten.parameters.leaves, witness.members)
            notes = [*finding.notes, f"with an invented input: {words}", f"to see it again: {command}"]
            finding = replace(
                finding,
                notes=notes,
                invented=Invented(str(found_with), words, command, score(self._context, found_with)),
            )
            with naming(finding.config):
                halts = recorder.submit(finding, partial(getattr, finding, "runtime_report"))
            if halts:
                recorder.halt()
