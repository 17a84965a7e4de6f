"""In a Jupyter kernel, shows each finding under the cell that led to it."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton_san import settings
from triton_san.patching import Patches
from triton_san.report import mailbox, text
from triton_san.report.finding import Finding, Frame
from triton_san.report.recorder import recorder

patches = Patches()


class _Cells(mailbox.Mailbox):
    """A cell is like a test. Its own findings are shown at once, and its child processes' when it ends."""

    def __init__(self, shell: Any) -> None:
        super().__init__(os.path.join(settings.current().run_directory, f"notebook-{os.getpid()}"))
        self._shell, self._owner, self._count = shell, os.getpid(), 0
        self._showing = threading.Lock()

    def begin(self, _: object) -> None:
        self._count += 1
        self.announce(mailbox.RunningTest(f"cell {self._count} of a notebook's session", self._count, []))

    def deliver(self, test: mailbox.RunningTest, finding: Finding) -> None:
        super().deliver(test, finding)
        if os.getpid() == self._owner:
            self.show()

    def _in_its_cell(self, frame: Frame) -> Frame:
        """Named as in a traceback, and not by the file that the kernel pretends to have."""
        name = self._shell.compile.format_code_name(frame.file)
        return replace(frame, file=" ".join(name)) if name else frame

    def show(self, _: object = None) -> None:
        with self._showing:
            for finding in self.collect():
                sites = [replace(site, stack=list(map(self._in_its_cell, site.stack))) for site in finding.sites]
                launched_at = finding.launched_at and self._in_its_cell(finding.launched_at)
                shown = text.render_finding(
                    replace(finding, sites=sites, launched_at=launched_at, tests=[], reproducer="")
                )
                print(shown, end="", file=sys.stderr, flush=True)


@patches.wrap("ipykernel.zmqshell:ZMQInteractiveShell.init_events", "show findings under their cells", optional=True)
def _init_events(stock: Callable[[Any], None], shell: Any) -> None:
    stock(shell)
    # If pytest runs the notebook, the findings are its test's.
    if settings.current().is_gathered and not recorder.mailbox:
        recorder.mailbox = cells = _Cells(shell)
        os.environ[mailbox.VARIABLE] = cells.stem
        shell.events.register("pre_run_cell", cells.begin)
        shell.events.register("post_run_cell", cells.show)
