"""`triton-san all`: one run with the checks of both tools, where one is enough.

Under --instrument-all, each sanitizer must see every access itself. A process can hold only one of them, so the command
then runs once under each.
"""

import argparse
import itertools
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from triton_san.cli import command
from triton_san.cli.feed import Feed
from triton_san.cli.options import TOOLS, USAGE_STATUS
from triton_san.installation import InstallationError
from triton_san.report import unused_suppressions
from triton_san.report.finding import Report, merge_reports
from triton_san.report.kinds import ERROR, KINDS, Fact
from triton_san.report.suppressions import is_suppressed

_CHUNK_BYTES = 1 << 16
_DERAILED = [kind.name for kind in KINDS.values() if Fact.FOLLOWS_BAD_ADDRESS in kind.facts]


class _Input:
    """Gives each run the same standard input."""

    def __init__(self) -> None:
        self._is_pipe, self._start = False, None
        with suppress(OSError):  # it is closed, or a terminal
            self._is_pipe = stat.S_ISFIFO(os.fstat(0).st_mode)
            self._start = os.lseek(0, 0, os.SEEK_CUR)
        self._chunks: list[bytes] = []
        self._reading = threading.Lock()

    def _chunk(self, index: int) -> bytes:
        if index >= len(self._chunks):  # the thread of the first run may wait in here for ever
            with self._reading:
                if index >= len(self._chunks):
                    self._chunks.append(os.read(0, _CHUNK_BYTES))
        return self._chunks[index]

    def _copy(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            for chunk in itertools.takewhile(bool, map(self._chunk, itertools.count())):
                pipe.write(chunk)
                pipe.flush()

    @contextmanager
    def from_the_start(self) -> Iterator[int | None]:
        if not self._is_pipe:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            yield None
            return
        reading, writing = os.pipe()
        threading.Thread(target=self._copy, args=[writing], daemon=True).start()
        try:
            yield reading
        finally:
            os.close(reading)


def _join(reports: list[Report]) -> Report:
    """Unlike shards, the runs did the same work, so their counts don't add up."""
    merged = merge_reports(reports)
    counts = [{finding.identity: finding.count for finding in report.findings} for report in reports]
    return replace(
        merged,
        launches=max(report.launches for report in reports),
        findings=[replace(one, count=max(its.get(one.identity, 0) for its in counts)) for one in merged.findings],
        suppressed=len({finding.identity for report in reports for finding in report.silenced}),
    )


def _echoes(report: Report) -> list[list[str]]:
    """Suppressions for the accesses that an error derails. tsan follows no values, and would blame them instead."""
    errors = (finding for finding in report.findings + report.silenced if finding.severity == ERROR)
    frames = [site.stack[0] for finding in errors for site in finding.sites[1:] if site.stack and site.access]
    return [[kind, f"{frame.file}:{frame.line}"] for frame in frames for kind in _DERAILED]


def _run_one(options: dict[str, Any], echoes: list[list[str]], feed: Feed, stdin: int | None) -> command.CommandResult:
    """The echoes are not the user's suppressions, so the report neither counts nor lists them."""
    outcome = command.run(
        argparse.Namespace(**options | {"suppressions": options["suppressions"] + echoes}), feed, stdin
    )
    if not echoes:
        return outcome
    silenced = [finding for finding in outcome.report.silenced if not is_suppressed(finding, echoes)]
    sections = {name: value for name, value in outcome.report.sections.items() if name != "suppressions"}
    report = replace(outcome.report, silenced=silenced, sections=sections)
    return replace(outcome, report=unused_suppressions.with_section(report, options))


def run(options: argparse.Namespace, feed: Feed) -> command.CommandResult:
    if options.dry_run:
        outcome = command.run(argparse.Namespace(**vars(options) | {"tool": "asan"}), feed)
        unchecked = [*outcome.report.unchecked, "races, since a dry run moves no data, and so runs under asan alone"]
        return replace(outcome, report=replace(outcome.report, unchecked=unchecked))
    return _run_in_turn(options, feed) if options.instrument_all else command.run(options, feed)


def _run_in_turn(options: argparse.Namespace, feed: Feed) -> command.CommandResult:
    outcomes: list[command.CommandResult] = []
    unchecked, given = [], _Input()
    for tool in TOOLS:
        if any(outcome.is_cut_short for outcome in outcomes):
            unchecked.append(f"the command did not run under {tool}, since its first run was cut short")
            continue
        feed.say(f"triton-san all: running the command under {tool}\n")
        try:
            with given.from_the_start() as stdin:
                echoes = _echoes(outcomes[0].report) if outcomes else []
                outcomes.append(_run_one(vars(options) | {"tool": tool}, echoes, feed, stdin))
        except (InstallationError, OSError) as error:  # it must not cost the other run's findings
            outcomes.append(
                command.CommandResult(USAGE_STATUS, Report(tool, unchecked=[str(error)]), is_cut_short=True)
            )
    for outcome in (one for one in outcomes if one.status):  # the first run's own output is far above by now
        feed.say(f"triton-san all: under {outcome.report.tool}, the command ended with status {outcome.status}\n")
    report = _join([outcome.report for outcome in outcomes])
    if report.launches:
        idle = [outcome.report.tool for outcome in outcomes if not outcome.report.launches]
        unchecked += [f"no kernel ran under {tool}" for tool in idle]
    statuses = [outcome.status for outcome in outcomes]
    is_cut_short = outcomes[-1].is_cut_short
    status = (statuses[-1] if is_cut_short else 0) or next(filter(None, statuses), 0)
    return command.CommandResult(status, replace(report, unchecked=report.unchecked + unchecked), is_cut_short)
