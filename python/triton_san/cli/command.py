"""Runs the user's command, and gathers what its processes found."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

from triton_san.cli import debugger, workspace
from triton_san.cli.environment import child_environment, runtime_log
from triton_san.report import journal
from triton_san.report.finding import Finding, Report
from triton_san.report.suppressions import is_suppressed
from triton_san.settings import Settings

_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_HALT_POLL_SECONDS = 0.1
_HALT_GRACE_SECONDS = 2
_INTERRUPT_GRACE_SECONDS = 1
_STRAGGLER_GRACE_SECONDS = 2


def _wait(child: subprocess.Popen[bytes], halt_file: Path | None) -> int:
    def forward(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short.
        # So may whoever signals our whole group, which we can't tell from a signal to us alone.
        if number != signal.SIGINT:
            child.send_signal(number)
        elif child.returncode is None and not _owns_terminal():
            signal.alarm(_INTERRUPT_GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: child.send_signal(signal.SIGINT))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, forward)
    while halt_file and child.poll() is None:
        if halt_file.exists():
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_HALT_GRACE_SECONDS)
            child.kill()
        time.sleep(_HALT_POLL_SECONDS)
    status = child.wait()
    signal.alarm(0)
    if status < 0 and -status not in (signal.SIGINT, signal.SIGPIPE) and not (halt_file and halt_file.exists()):
        print(f"triton-san: the command was ended by signal {-status} ({signal.strsignal(-status)})", file=sys.stderr)
    return 128 - status if status < 0 else status


def _owns_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _sanitizer_findings(directory: Path) -> list[Finding]:
    logs = sorted(directory.glob("runtime.*"))
    if not logs:
        return []
    from triton_san.checks.sanitizer import read_logs  # a clean run need not load the checks

    return read_logs(logs)


def run(options: argparse.Namespace) -> tuple[int, Report]:
    """The command's own exit status, or 0 if --halt ended it, and the report."""
    command = [
        sys.executable if options.command[0] in ("python", "python3") else options.command[0],
        *options.command[1:],
    ]
    with workspace.create() as name:
        directory, halt_file = Path(name), Path(name, journal.HALT_FILE)
        chosen = {
            field.name: getattr(options, field.name) for field in fields(Settings) if hasattr(options, field.name)
        }
        settings = Settings(**chosen, run_directory=name, runtime_log=runtime_log(options.tool, directory))
        command, environment = debugger.adapt(command, child_environment(settings))
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            advice = (
                f"; for a script, use `triton-san {options.tool} python {command[0]}`"
                if command[0].endswith(".py")
                else ""
            )
            print(
                f"triton-san: {command[0]}: {'command not found' if missing else error.strerror}{advice}",
                file=sys.stderr,
            )
            return _NOT_FOUND if missing else _NOT_RUNNABLE, Report(options.tool)
        status = _wait(child, halt_file if options.halt else None)

        report = journal.gather(directory, options.tool, _STRAGGLER_GRACE_SECONDS)
        others = _sanitizer_findings(directory)
        kept = [finding for finding in others if not is_suppressed(finding, settings.suppressions)]
        report = replace(
            report, findings=report.findings + kept, suppressed=report.suppressed + len(others) - len(kept)
        )
        return 0 if halt_file.exists() else status, report
