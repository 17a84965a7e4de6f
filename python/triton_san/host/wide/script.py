"""Judges the comparison at which a script fails, by running the script again in a sealed sandbox, as a wide run."""

import glob
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from types import TracebackType

import torch

from triton_san import settings
from triton_san.report.recorder import recorder


@dataclass(frozen=True)
class _Start:
    """How the script began."""

    time: float
    folder: str
    seed: int


def _obstacle() -> str | None:
    if sys.argv[0] in ("", "-") or sys.flags.inspect:
        return "the program came from standard input, so it can't be run again"
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return "a rerun could not reach the job's other ranks"
    return None


def _rerun(error: BaseException, start: _Start) -> None:
    import psutil

    from triton_san.host.wide import explaining
    from triton_san.isolation.sandbox import Sandbox
    from triton_san.process.progress import ticking
    from triton_san.report import comparisons, journal, mailbox

    chosen, seconds = settings.current(), explaining.time_allowed(time.monotonic() - start.time)
    sandbox = Sandbox.create(chosen.run_directory, is_sealed=True)
    inner = replace(chosen, run_directory=str(sandbox.folder), wide=True, is_sandboxed=True, torch_seed=start.seed)
    inner = replace(inner, explore=False, input=None, halt=False, autotune="first")
    environment = os.environ | inner.to_environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
    environment["ASAN_OPTIONS"] += f" hard_rss_limit_mb={psutil.virtual_memory().available // 2 >> 20}"
    environment.pop(mailbox.VARIABLE, None)
    command = [sys.executable, "-m", "triton_san.isolation", str(sandbox.folder), sys.executable, *sys.orig_argv[1:]]
    nowhere = subprocess.DEVNULL
    child = subprocess.Popen(
        command,
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        cwd=start.folder,
        env=environment,
        start_new_session=True,
    )
    try:
        with ticking("the failed comparison", "running the script again in float64"):
            status = child.wait(seconds)
        ending = f"the script ended with status {status}, and not at a comparison" if status else "the script passed"
    except subprocess.TimeoutExpired:
        ending = f"the script took over {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        for log in glob.glob(f"{glob.escape(chosen.runtime_log)}*.{child.pid}"):
            os.unlink(log)
    if refusals := sandbox.refusals():
        ending = f"the script tried to {refusals[0]}"
    report = journal.gather(sandbox.folder, "")
    explaining.pass_on(error, report.findings, report.sections.get(comparisons.NAME, []), ending)


def _explain(error: BaseException, start: _Start) -> None:
    from triton_san.host.wide import explaining, failures

    if settings.current().wide:
        from triton_san.host.wide import whole

        whole.fail(error)
        whole.finish()
    elif explaining.is_wanted() and not recorder.errors and failures.may_be_a_failed_comparison(error):
        if obstacle := _obstacle():
            return explaining.leave_unjudged(error, obstacle)
        try:
            _rerun(error, start)
        except OSError as cause:
            explaining.leave_unjudged(error, f"the script could not be run again ({cause})")


def install() -> None:
    """Until the script fails, this costs nothing."""
    chosen, show = settings.current(), sys.excepthook
    if chosen.torch_seed is not None:
        torch.default_generator.manual_seed(chosen.torch_seed)
    start = _Start(time.monotonic(), os.environ.get("PWD") or ".", torch.initial_seed())
    with suppress(OSError):
        start = replace(start, folder=os.getcwd())

    def show_and_explain(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        # After Ctrl-C, even an import here would make Python forget to exit as interrupted.
        if recorder.launches and isinstance(error, Exception):
            _explain(error, start)

    sys.excepthook = show_and_explain
