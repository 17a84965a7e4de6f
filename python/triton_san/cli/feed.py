"""Shows the first findings as soon as a process has written them down, and the rest, ranked, when the command ends.

The command line does this, and not that process, because pytest or a launcher may hold back a process's own output.
Only an error of the tests as written is shown at once, since nothing that comes later can outrank it.
"""

import argparse
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from triton_san.report import journal, text
from triton_san.report.causes import Cause, by_cause
from triton_san.report.finding import Finding, Report
from triton_san.report.kinds import ERROR

_POLL_SECONDS = 0.2
_FEW = 5
# The first causes are shown in full until they have taken this many lines, or more if there are only a few.
_LINES_IN_FULL, _LINES_FOR_A_FEW = 20, 50


class Feed:
    def __init__(self, options: argparse.Namespace, screen: Callable[[Finding], Finding | None] | None) -> None:
        self._log_file: Path | None = options.log_file
        is_full = options.full or options.raw or bool(self._log_file)
        self._style = text.Style(text.wants_colour(sys.stderr) and not self._log_file, options.raw, is_full)
        self._screen = screen or (lambda finding: finding)
        self._shown: dict[Hashable, Finding] = {}
        self._waiting: set[Hashable] = set()
        self._lines_used = 0

    def say(self, words: str) -> None:
        with suppress(OSError):  # as with `2>&1 | head`, which must not cost the files
            if not self._log_file:
                print(words, end="", file=sys.stderr, flush=True)
            elif self._log_file.is_file():  # at the end, the whole report takes the place of this
                with self._log_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(words)

    def _in_full(self, words: str) -> str:
        self._lines_used += words.count("\n") + 1
        return words

    def _can_wait(self, finding: Finding) -> bool:
        if self._style.is_full:
            return False
        if finding.invented or finding.severity != ERROR or self._lines_used >= _LINES_IN_FULL:
            return True
        return len(by_cause([*self._shown.values(), finding])) <= len(self._shown)  # its cause has been shown

    def _show(self, finding: Finding) -> None:
        if finding.identity in self._shown or finding.identity in self._waiting:
            return
        if not (screened := self._screen(replace(finding, reproducer=""))):  # that is handed over at the end
            return
        if self._can_wait(screened):
            self._waiting.add(finding.identity)
            if sys.stderr.isatty() and len(self._waiting) <= _FEW:  # someone may be watching a long run
                self.say(f"\n{text.one_line(screened, self._style)}\n")
            return
        # pytest's dots, or a line of progress, may have left a line open.
        gap = "\n" * bool(self._shown or finding.tests or sys.stderr.isatty())
        self._shown[finding.identity] = screened
        self.say(gap + self._in_full(text.render_finding(screened, self._style)))

    @contextmanager
    def following(self, directory: Path) -> Iterator[None]:
        follower, ended = journal.Follower(directory), threading.Event()

        def follow() -> None:
            is_last = False
            while not is_last:  # one more look after the end, so that timing doesn't change what is printed
                is_last = ended.wait(_POLL_SECONDS)
                for finding in follower.news():
                    self._show(finding)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _recall(self, finding: Finding) -> str:
        """One line for a finding that has been shown, and what has been learnt of it since."""
        said = text.explanation(self._shown[finding.identity])
        news = [f"   = {line}" for line in text.explanation(finding) if line not in said]
        return "\n".join([text.headline(finding, self._style), *news])

    def finish(self, report: Report) -> None:
        if self._log_file:
            shown = text.render(report, self._style)
            try:
                self._log_file.write_text(shown, encoding="utf-8", errors="backslashreplace")
                shown = text.summary(report) + "\n"
            finally:
                with suppress(OSError):
                    sys.stderr.write(shown)
            return
        self.say("\n" * bool(self._shown) + "\n".join([*self._rest(report), text.ending(report, self._style)]))

    def _rest(self, report: Report) -> list[str]:
        """What the terminal has yet to show of the findings: the first causes in full, and a line for each other."""
        causes = [Cause(one) for one in report.findings] if self._style.is_full else by_cause(report.findings)
        in_full, lines, is_cut = [], [], False
        for cause in causes:
            unseen = [one for one in cause.findings if one.identity not in self._shown]
            if cause.lead.identity in self._shown:
                lines.append(self._recall(cause.lead))
                lines += [f"   = same cause: {text.one_line(one, text.Style())}" for one in unseen[:_FEW]]
                lines += [f"   = and {len(unseen) - _FEW} more, which --full shows"] if unseen[_FEW:] else []
            elif self._style.is_full or self._lines_used < (_LINES_IN_FULL if causes[_FEW:] else _LINES_FOR_A_FEW):
                in_full.append(self._in_full(text.render_cause(cause, self._style)))
            else:
                lines.append(text.one_line(cause.lead, self._style, cause.followers))
                is_cut = True
        if len(report.findings) == 1 and not any("\n" in line for line in lines):
            lines = []
        return [*in_full, *lines, *(["--full shows each finding in full, and --html FILE as a page"] if is_cut else [])]
