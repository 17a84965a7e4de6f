"""Takes the findings of this process, and decides what becomes of each."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from triton_san import settings
from triton_san.report import text
from triton_san.report.acceptance import is_accepted
from triton_san.report.finding import Finding
from triton_san.report.journal import HALT_FILE, LAUNCHES, Journal
from triton_san.report.kinds import ERROR
from triton_san.report.mailbox import Mailbox, RunningTest
from triton_san.report.ranks import own_ranks
from triton_san.report.statements import with_whole_statements
from triton_san.report.suppressions import is_suppressed

# Sees each finding that is not suppressed, with its count in that launch. Returning True suppresses it.
Observer = Callable[[Finding], bool | None]

autotune_config: ContextVar[str | None] = ContextVar("autotune_config", default=None)


class Fate(Enum):
    """What became of a finding."""

    ACCEPTED = "accepted"  # by a suppression, a marker or the baseline
    REPORTED = "reported"
    HALTS = "halts"


@dataclass(frozen=True)
class SetAside:
    """A rewriter's answer for a fault that is not the user's. The report counts it, with the reason."""

    reason: str


@dataclass
class _Entry:
    slot: int
    finding: Finding
    count: int
    launch: int  # that the finding shows


@dataclass
class Tally:
    """What some findings added to the journal's counts."""

    test: RunningTest | None
    is_repeatable: bool  # nothing else came of them
    journal: Journal | None = None  # a forked process has another
    counts: list[tuple[_Entry, int]] = field(default_factory=list)


class Recorder:
    def __init__(self) -> None:
        self.observers: list[Observer] = []  # the last is asked first
        self.rewriters: list[Callable[[Finding], Finding | SetAside]] = []
        self.kernel_reprs: dict[str, str] = {}  # by a kernel's name, what its `repr` gave for the latest launch
        self.mailbox = Mailbox.inherited()  # of the pytest process that this one works for
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._opened: Journal | None = None
        self._launches = 0
        self.errors = 0  # how many this process has reported
        self._tally: Tally | None = None
        self._kernels: set[str] = set()
        self._unchecked: set[str] = set()
        self._set_asides: set[tuple[str, str, str]] = set()
        self._entries: dict[Hashable, _Entry] = {}
        self._runtime_reports: dict[Hashable, str | None] = {}

    @property
    def launches(self) -> int:
        """How many this process has checked."""
        return self._launches

    @property
    def _journal(self) -> Journal:
        self._opened = self._opened or Journal(settings.current().run_directory)
        return self._opened

    def count_launch(self, kernel: str) -> None:
        """`kernel` is a name and a place, which together tell kernels apart."""
        with self._lock:
            self._launches += 1
            if not (self._opened or settings.current().is_gathered):
                return
            (self._opened or self._journal).set_count(LAUNCHES, self._launches)
            if kernel not in self._kernels:
                self._kernels.add(kernel)
                self._journal.add(kernel=kernel)

    def note_unchecked(self, reason: str) -> None:
        """Keeps a run from looking clean, even if the program catches the error that goes with this."""
        with self._lock:
            if settings.current().is_gathered and reason not in self._unchecked:
                self._unchecked.add(reason)
                self._journal.add(unchecked=reason)

    def submit(self, finding: Finding, ask_runtime: Callable[[], str | None] = lambda: None) -> bool:
        """Returns whether the run must halt. `ask_runtime` is slow, and so is called once for a finding."""
        return self._decide(finding, ask_runtime) is Fate.HALTS

    def _set_aside(self, finding: Finding, reason: str) -> None:
        if (key := (finding.kind, finding.kernel, reason)) not in self._set_asides:
            self._set_asides.add(key)
            self.add_fact("set_aside", [{"kind": finding.kind, "kernel": finding.kernel, "reason": reason}])

    def _decide(self, finding: Finding, ask_runtime: Callable[[], str | None]) -> Fate:
        for rewrite in self.rewriters:
            if (rewritten := rewrite(finding)) is not finding and self._tally:
                self._tally.is_repeatable = False  # another call of the kernel may be worded otherwise
            if isinstance(rewritten, SetAside):
                self._set_aside(finding, rewritten.reason)
                return Fate.ACCEPTED
            finding = rewritten
        finding = replace(with_whole_statements(finding), kernel_repr=self.kernel_reprs.get(finding.kernel, ""))
        chosen = settings.current()
        is_gathered = chosen.is_gathered
        with self._lock:
            test = self.mailbox.running_test() if self.mailbox else None
            finding = replace(finding, config=autotune_config.get(), tests=[test.id] if test else [], ranks=own_ranks())
            is_excused = test is not None and finding.kind in test.excused
            suppressed = is_suppressed(finding, chosen.suppressions)
            if not suppressed:
                is_new = finding.identity not in self._runtime_reports
                if is_new:
                    self._runtime_reports[finding.identity] = ask_runtime() if is_gathered else None
                finding = replace(finding, runtime_report=self._runtime_reports[finding.identity])
                suppressed = any(observer(finding) for observer in reversed(self.observers))
                if is_new and not suppressed and not is_gathered:
                    sys.stderr.write(text.render_finding(finding))
            if is_gathered:
                self._write(finding, suppressed or is_excused)
            suppressed = suppressed or is_accepted(finding)  # the command line sets it apart, and counts it
            if self.mailbox and test and (is_excused or not suppressed):
                self.mailbox.deliver(test, finding)
        if suppressed or is_excused:
            return Fate.ACCEPTED
        self.errors += finding.severity == ERROR
        return Fate.HALTS if chosen.halt and (finding.severity == ERROR or chosen.strict) else Fate.REPORTED

    @contextmanager
    def tally(self) -> Iterator[Tally]:
        is_repeatable = settings.current().is_gathered and not self.observers
        self._tally = Tally(self.mailbox.running_test() if self.mailbox else None, is_repeatable)
        try:
            yield self._tally
        finally:
            self._tally = None

    def count_again(self, tally: Tally) -> bool:
        """Does all that submitting the same findings would, or else returns False."""
        test = self.mailbox.running_test() if self.mailbox else None
        if not tally.is_repeatable or tally.journal is not self._opened or self.observers or test != tally.test:
            return False
        with self._lock:
            for entry, count in tally.counts:
                entry.count += count
                self._journal.set_count(entry.slot, entry.count)
        return True

    def report(self, finding: Finding) -> bool:
        """Submits a finding that is made outside a launch, and may halt at once. False if the user accepts it."""
        if (fate := self._decide(finding, lambda: None)) is Fate.HALTS:
            self.halt()
        return fate is Fate.REPORTED

    def add_fact(self, section: str, fact: object) -> None:
        """Gives a section of the report a piece of JSON data; see `report/sections.py`."""
        with self._lock:
            if settings.current().is_gathered:
                self._journal.add(section=section, fact=fact)

    def _write(self, finding: Finding, suppressed: bool) -> None:
        key = finding.identity, suppressed, *finding.tests
        is_new = key not in self._entries
        entry = self._entries.setdefault(key, _Entry(len(self._entries) + 1, finding, 0, self._launches))
        entry.count += finding.count
        if self._tally:
            self._tally.journal = self._journal
            self._tally.counts.append((entry, finding.count))
        # A long launch reports as it goes, and may find the fault in a lower program later.
        is_better = entry.launch == self._launches and _rank(finding) < _rank(entry.finding)
        try:
            if is_new or is_better:
                entry.finding = finding
                self._journal.add(slot=entry.slot, suppressed=suppressed, finding=finding.to_json())
            self._journal.set_count(entry.slot, entry.count)
        except OSError:
            sys.stderr.write(text.render_finding(finding))
            raise

    @staticmethod
    def halt() -> None:
        """Ends this process now, and has the command line end the others."""
        with suppress(FileNotFoundError):
            Path(settings.current().run_directory, HALT_FILE).touch()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(1)


def _rank(finding: Finding) -> list[int]:
    return finding.sites[0].program[::-1] if finding.sites else []


recorder = Recorder()
