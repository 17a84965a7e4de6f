"""Runs a variant in a forked process inside a sandbox, so that it costs only itself and leaves nothing behind."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import glob
import importlib
import math
import os
import pickle
import resource
import select
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import psutil

from triton_san import settings
from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.isolation.overlay import LARGEST_COPY
from triton_san.isolation.sandbox import IsolationError, Sandbox
from triton_san.patching import collector
from triton_san.report import journal, mailbox
from triton_san.report.recorder import recorder

Save = Callable[[Outcome], None]

POLL_SECONDS = 0.05
MOST_DELAY = 1.25
_IDLE_CPU_SECONDS = 0.05
MOST_MEMORY = 4 << 30  # beyond what the process held before
_SET_PARENT_DEATH_SIGNAL = 1
_SHARED_IMPORTS = ("torch", "triton", "triton_san", "llvmlite")


@dataclass(frozen=True)
class Allowance:
    """In seconds. A variant that keeps reaching new kernels saves at each, and so isn't taken for hung."""

    between_saves: float
    most_bytes: float = MOST_MEMORY
    idle: float = math.inf  # in which it uses no CPU time, as when it waits for a thread that the fork didn't copy


def _read_numbers(path: str) -> list[int]:
    with suppress(OSError):  # the process may have ended
        return list(map(int, Path(path).read_text().split()))
    return []


def _resident_bytes(process: int) -> int:
    return sum(_read_numbers(f"/proc/{process}/statm")[1:2]) * os.sysconf("SC_PAGE_SIZE")


class Stopwatch:
    """Leaves out the time that a process and its compiler wait for a core, so that a busy machine explores as far.

    Only so much is left out that a budget still bounds the time on the clock.
    """

    def __init__(self, process: int) -> None:
        self._process, self._start = process, time.monotonic()
        self._latest: dict[int, list[int]] = {}  # nanoseconds of running and of waiting
        self._look()
        self._first = dict(self._latest)

    def _look(self) -> None:
        for one in (self._process, *_read_numbers(f"/proc/{self._process}/task/{self._process}/children")):
            self._latest[one] = _read_numbers(f"/proc/{one}/schedstat") or self._latest.get(one, [0, 0])

    def read(self) -> float:
        self._look()
        since = {one: [now[i] - self._first.get(one, [0, 0])[i] for i in (0, 1)] for one, now in self._latest.items()}
        waited = sum(times[1] for times in since.values()) / 1e9
        elapsed = time.monotonic() - self._start
        return max(elapsed - waited, since[self._process][0] / 1e9, elapsed / MOST_DELAY)


class _IdleClock:
    """Measures for how long a process and its descendants have used no CPU time."""

    def __init__(self, process: int) -> None:
        self._process, self._used = psutil.Process(process), 0.0
        self._since = self._looked = time.monotonic()

    def read(self) -> float:
        if time.monotonic() - self._looked > 1:
            self._looked = time.monotonic()
            with suppress(psutil.Error):
                used = sum(sum(one.cpu_times()[:4]) for one in (self._process, *self._process.children(recursive=True)))
                if abs(used - self._used) > _IDLE_CPU_SECONDS:
                    self._used, self._since = used, self._looked
        return self._looked - self._since


def _detach(sandbox: Sandbox, alive: int, autotune: str) -> None:
    """Cuts the child off from the user's files, the run's report, the terminal and the threads that it lacks."""
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with collector.paused():  # collecting would copy every page that holds an object
        sandbox.enter_after_fork([alive])
        gc.freeze()
    limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit if 0 <= limit < LARGEST_COPY else LARGEST_COPY, hard_limit))
    sys.dont_write_bytecode = True
    sys.stdout = sys.stderr = open(1, "w", closefd=False)  # noqa: SIM115
    faulthandler.disable()
    os.environ.update(
        replace(
            settings.current(), run_directory=str(sandbox.folder), autotune=autotune, is_sandboxed=True
        ).to_environment()
    )
    settings.current.cache_clear()
    os.environ.pop(mailbox.VARIABLE, None)
    recorder.mailbox, recorder.observers = None, []
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _serve(work: Callable[[Save], None], sandbox: Sandbox, alive: int, autotune: str) -> NoReturn:
    folder = sandbox.folder

    def save(outcome: Outcome) -> None:
        (folder / "partial").write_bytes(pickle.dumps(outcome))
        (folder / "partial").replace(folder / "outcome")

    try:
        before = set(sys.modules)
        _detach(sandbox, alive, autotune)
        work(save)
        (folder / "imports").write_text("\n".join(name for name in list(sys.modules) if name not in before))
    except BaseException as error:
        (folder / "error").write_text(
            str(error) if isinstance(error, IsolationError) else traceback.format_exc(), errors="replace"
        )
    finally:
        os._exit(0)


def _import_as_well(names: list[str]) -> None:
    """Torch and the compiler import much on first use, and every later child would do so again."""
    for name in names:
        if name.partition(".")[0] in _SHARED_IMPORTS:
            with suppress(ImportError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importlib.import_module(name)


def _collect(sandbox: Sandbox) -> Outcome:
    folder = sandbox.folder
    if (folder / "imports").exists():
        _import_as_well((folder / "imports").read_text().split())
    outcome: Outcome = pickle.loads((folder / "outcome").read_bytes()) if (folder / "outcome").exists() else Outcome()
    if (reproducers := folder / settings.REPRODUCERS_FOLDER).is_dir():
        shutil.copytree(reproducers, Path(settings.current().run_directory, reproducers.name), dirs_exist_ok=True)
    report = journal.gather(folder, "")
    outcome.unchecked = report.unchecked
    if (folder / "error").exists():
        outcome.verdict, outcome.reason = Verdict.FAILED, (folder / "error").read_text().strip()
    elif outcome.verdict == Verdict.REFUSED and (refusals := sandbox.refusals()):
        outcome.verdict, outcome.reason = Verdict.FAILED, f"it tried to {refusals[0]}"
    for kernel in report.kernels if outcome.call_sites is None else ():  # the real run counts its own
        recorder.count_launch(kernel)
    if "coverage" in report.sections:
        recorder.add_fact("coverage", report.sections["coverage"])
    return outcome


class Fork:
    """A child that runs `work`, which saves its outcome as it goes. The last one stands, however the process ends."""

    def __init__(self, work: Callable[[Save], None], autotune: str, allowance: Allowance) -> None:
        self._sandbox, self._allowance = Sandbox.create(settings.current().run_directory, is_sealed=True), allowance
        self._ended, alive = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of threads, none of which the child needs
            self._child = os.fork()
        if not self._child:
            _serve(work, self._sandbox, alive, autotune)
        os.close(alive)
        self.stopwatch, self._idle_clock = Stopwatch(self._child), _IdleClock(self._child)
        self._most_bytes = _resident_bytes(os.getpid()) + allowance.most_bytes
        self._latest_save, self._saved_after = 0, 0.0

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when the child ends, unless a process that it started has it."""
        return self._ended

    def check(self, is_out_of_time: bool) -> Outcome | None:
        """Returns None while the child may go on, and otherwise why it must be killed, if it must."""
        allowance, spent, saved = self._allowance, self.stopwatch.read(), self._sandbox.folder / "outcome"
        if select.select([self], [], [], 0)[0] or os.waitid(
            os.P_PID, self._child, os.WEXITED | os.WNOHANG | os.WNOWAIT
        ):
            return Outcome()
        if saved.exists() and (stamp := saved.stat().st_mtime_ns) != self._latest_save:
            self._latest_save, self._saved_after = stamp, spent
        if is_out_of_time:
            return Outcome(Verdict.CUT, "the budget ended")
        if spent - self._saved_after > allowance.between_saves:
            return Outcome(reason="it took too long", is_late=True)
        if allowance.idle < math.inf and self._idle_clock.read() > allowance.idle:
            return Outcome(reason="it waited for something that a fork lacks, such as a thread")
        if _resident_bytes(self._child) > self._most_bytes:
            return Outcome(reason=f"it took over {MOST_MEMORY >> 30} GiB of memory", is_too_large=True)
        return None

    def _reap(self) -> int:
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError):
                kill(self._child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._child, 0)[1])
        os.close(self._ended)
        for log in glob.glob(f"{glob.escape(settings.current().runtime_log)}*.{self._child}"):
            os.unlink(log)
        return status

    def abandon(self) -> None:
        self._reap()
        shutil.rmtree(self._sandbox.folder, ignore_errors=True)

    def finish(self, ending: Outcome) -> Outcome:
        """Takes what `check` returned."""
        status = self._reap()
        outcome = _collect(self._sandbox)
        shutil.rmtree(self._sandbox.folder, ignore_errors=True)
        if outcome.reason:
            return outcome
        how = f"it crashed ({signal.strsignal(-status)})" if status < 0 else f"it exited with status {status}"
        outcome.is_late, outcome.is_too_large = ending.is_late, ending.is_too_large
        return replace(outcome, verdict=ending.verdict, reason=ending.reason or how)
