"""Shows each finding as soon as a process has written it down.

The command line does this, and not that process, because pytest or a launcher may hold back a process's own output.
"""

import argparse
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_san.report import journal, text
from triton_san.report.finding import Finding, Report

_POLL_SECONDS = 0.2


class Feed:
    def __init__(self, options: argparse.Namespace, screen: Callable[[Finding], Finding | None] | None) -> None:
        self._log_file: Path | None = options.log_file
        self._style = text.Style(text.wants_colour(sys.stderr) and not self._log_file, options.raw)
        self._screen = screen or (lambda finding: finding)
        self._shown: dict[Hashable, Finding] = {}

    def say(self, words: str) -> None:
        with suppress(OSError):  # as with `2>&1 | head`, which must not cost the files
            if not self._log_file:
                print(words, end="", file=sys.stderr, flush=True)
            elif self._log_file.is_file():  # at the end, the whole report takes the place of this
                with self._log_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(words)

    def _show(self, finding: Finding) -> None:
        if finding.identity not in self._shown and (screened := self._screen(finding)):
            # pytest's dots, or a line of progress, may have left a line open.
            gap = "\n" * bool(self._shown or finding.tests or sys.stderr.isatty())
            self._shown[finding.identity] = screened
            self.say(gap + text.render_finding(screened, self._style))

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
        recalled = [self._recall(one) for one in report.findings if one.identity in self._shown]
        if len(report.findings) == 1 and not any("\n" in line for line in recalled):
            recalled = []
        parts = [text.render_finding(one, self._style) for one in report.findings if one.identity not in self._shown]
        self.say("\n" * bool(self._shown) + "\n".join([*parts, *recalled, text.ending(report, self._style)]))
