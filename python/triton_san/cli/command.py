"""Runs the user's command, and gathers what its processes found."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from triton_san import checks
from triton_san.cli import debugger, exploring, guard, reproducers, workspace
from triton_san.cli.environment import child_environment, users_log
from triton_san.cli.feed import Feed
from triton_san.isolation import unsaved
from triton_san.isolation.sandbox import Sandbox
from triton_san.report import journal, sections, unused_suppressions
from triton_san.report.finding import Finding, Report
from triton_san.report.suppressions import is_suppressed
from triton_san.settings import Settings

_NOT_RUNNABLE, _NOT_FOUND, _SIGNALLED = 126, 127, 128
_HALT_POLL_SECONDS = 0.1
_HALT_GRACE_SECONDS = 2
_INTERRUPT_GRACE_SECONDS = 1
_STRAGGLER_GRACE_SECONDS = 2
_LOG = "runtime"


@dataclass(frozen=True)
class CommandResult:
    status: int  # the command's own, or 0 if --halt ended it
    report: Report
    is_cut_short: bool = False  # it could not start, or --halt or a signal to triton-san ended it


def _wait(child: subprocess.Popen[bytes], halt_file: Path | None, heard: set[int]) -> int:
    def forward(number: int, _: object) -> None:
        heard.add(number)
        # A terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short.
        # So may whoever signals our whole group, which we can't tell from a signal to us alone.
        if number != signal.SIGINT:
            child.send_signal(number)
        elif child.returncode is None and not _owns_terminal():
            signal.alarm(_INTERRUPT_GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: child.send_signal(signal.SIGINT))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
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
    return _SIGNALLED - status if status < 0 else status


def _owns_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _copy_logs(directory: Path, tool: str) -> None:
    """To the user's own log_path."""
    try:
        for log in directory.glob(f"{_LOG}.*") if (prefix := users_log(tool)) else ():
            copy = Path(f"{prefix}{log.name.removeprefix(_LOG)}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(log, copy)
    except OSError as error:
        print(f"triton-san: cannot write to the log_path in {tool.upper()}_OPTIONS: {error}", file=sys.stderr)


def _sanitizer_findings(directory: Path) -> list[Finding]:
    logs = sorted(directory.glob(f"{_LOG}.*"))
    return checks.read_logs(logs) if logs else []  # a clean run need not load the checks


def _why_incomplete(status: int, was_interrupted: bool, was_halted: bool) -> str | None:
    if was_halted:
        return "the rest of the command, which --halt ended"
    if (number := status - _SIGNALLED) in signal.valid_signals():  # a shell gives such a status too
        return f"the rest of the command, which signal {number} ({signal.strsignal(number)}) ended"
    return "the rest of the command, which was interrupted" if was_interrupted else None


def run(options: argparse.Namespace, feed: Feed, stdin: int | None = None) -> CommandResult:
    """Runs the command once. Under `all` it has ASan, since our own runtime decides races."""
    tool, runs_all = ("asan", True) if options.tool == "all" else (options.tool, False)
    command = [
        sys.executable if options.command[0] in ("python", "python3") else options.command[0],
        *options.command[1:],
    ]
    with workspace.create() as name, ExitStack() as stack:
        directory, halt_file = Path(name), Path(name, journal.HALT_FILE)
        chosen = {
            field.name: getattr(options, field.name) for field in fields(Settings) if hasattr(options, field.name)
        }
        chosen |= {"tool": tool, "runs_all": runs_all, "is_sandboxed": options.dry_run}
        settings = Settings(**chosen, run_directory=name, runtime_log=str(directory / _LOG))
        tools = "+".join(settings.tools)
        as_given = command
        command, environment = debugger.adapt(command, child_environment(settings))
        sandbox = Sandbox.create(name, is_sealed=False) if options.dry_run else None
        if sandbox and shutil.which(command[0], path=environment["PATH"]):
            if debugger.is_debugger(command):
                raise OSError("--dry-run traces the command to protect its files, so it can't run in a debugger")
            command = [sys.executable, "-m", "triton_san.isolation", str(sandbox.folder), *command]
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        watch = stack.enter_context(guard.standing_by(directory))
        try:
            child = subprocess.Popen(command, stdin=stdin, env=environment, close_fds=False)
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
            report = Report(tools, unchecked=["the command could not be started"])
            return CommandResult(_NOT_FOUND if missing else _NOT_RUNNABLE, report, is_cut_short=True)
        watch(child.pid)
        heard: set[int] = set()
        with feed.following(directory):
            status = _wait(child, halt_file if options.halt else None, heard)
            is_whole = not (heard or halt_file.exists())
            if is_whole and (explorer := exploring.script_explorer(as_given, directory, options)):
                child = subprocess.Popen(explorer, stdin=subprocess.DEVNULL, env=environment)
                _wait(child, halt_file if options.halt else None, heard)
            if halted := halt_file.exists():
                status = 0
            if heard or halted:  # a shell that is ended leaves its children running
                guard.end_processes(directory, [])
            report = journal.gather(directory, tools, _STRAGGLER_GRACE_SECONDS)

        _copy_logs(directory, tool)
        others = _sanitizer_findings(directory)
        kept = [finding for finding in others if not is_suppressed(finding, settings.suppressions)]
        silenced = report.silenced + [finding for finding in others if finding not in kept]
        report = replace(report, findings=report.findings + kept, suppressed=len(silenced), silenced=silenced)
        if options.reproducers:
            report = reproducers.deliver(report, directory, Path(options.reproducers))
        report = exploring.say_if_idle(report, options)
        if reason := _why_incomplete(status, bool(heard), halted):
            report = replace(report, unchecked=[*report.unchecked, reason])
        if sandbox and (changes := list(unsaved.settle(sandbox))):
            report = replace(report, sections=sections.join([report.sections, {"unsaved": changes}]))
        return CommandResult(status, unused_suppressions.with_section(report, vars(options)), bool(heard or halted))
