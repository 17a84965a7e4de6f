"""Runs a variant in a forked process, so that whatever it does costs only itself and leaves nothing behind."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import glob
import importlib
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from triton_san import settings
from triton_san.explore.outcome import Outcome
from triton_san.report import journal, mailbox
from triton_san.report.recorder import recorder

Save = Callable[[Outcome], None]

_POLL_SECONDS = 0.05
_MOST_MEMORY = 4 << 30  # beyond what the process held before
_SET_PARENT_DEATH_SIGNAL = 1
_SHARED_IMPORTS = ("torch", "triton", "triton_san", "llvmlite")


def _read_number(path: str, position: int) -> int:
    with suppress(OSError, ValueError, IndexError):
        return int(Path(path).read_text().split()[position])
    return 0


def _resident_bytes(process: int) -> int:
    return _read_number(f"/proc/{process}/statm", 1) * os.sysconf("SC_PAGE_SIZE")


def _seconds_queued(process: int) -> float:
    """Waiting for a core isn't charged, so that a busy machine explores as far as an idle one."""
    return _read_number(f"/proc/{process}/schedstat", 1) / 1e9


def _detach(folder: Path, autotune: str) -> None:
    """Cuts the child off from the run's report, the terminal and the threads that the fork didn't copy."""
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    gc.freeze()  # collecting would copy every page that holds an object
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    faulthandler.disable()
    os.environ.update(replace(settings.current(), run_directory=str(folder), autotune=autotune).to_environment())
    settings.current.cache_clear()
    os.environ.pop(mailbox.VARIABLE, None)
    recorder.mailbox, recorder.observers = None, []
    sys.modules["torch"].set_num_threads(1)


def _serve(work: Callable[[Save], None], folder: Path, autotune: str) -> NoReturn:
    def save(outcome: Outcome) -> None:
        (folder / "partial").write_bytes(pickle.dumps(outcome))
        (folder / "partial").replace(folder / "outcome")

    try:
        before = set(sys.modules)
        _detach(folder, autotune)
        work(save)
        (folder / "imports").write_text("\n".join(name for name in list(sys.modules) if name not in before))
    except BaseException:
        (folder / "error").write_text(traceback.format_exc(), errors="replace")
    finally:
        os._exit(0)


def _await(child: int, ended: int, seconds: float, tick: Callable[[], None]) -> tuple[float, str]:
    """The seconds to charge, and why the child must be killed, if it must."""
    start, queued, most_bytes = time.monotonic(), 0.0, _resident_bytes(os.getpid()) + _MOST_MEMORY
    while True:
        # A process that the variant started may keep the pipe open.
        has_ended = select.select([ended], [], [], _POLL_SECONDS)[0]
        has_ended = has_ended or os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # type: ignore[assignment]
        queued = max(queued, _seconds_queued(child))
        spent = time.monotonic() - start - queued
        if has_ended:
            return spent, ""
        if spent > seconds:
            return spent, "it took too long"
        if _resident_bytes(child) > most_bytes:
            return spent, f"it took over {_MOST_MEMORY >> 30} GiB of memory"
        tick()


def _import_as_well(names: list[str]) -> None:
    """Torch and the compiler import much on first use, and every later child would do so again."""
    for name in names:
        if name.partition(".")[0] in _SHARED_IMPORTS:
            with suppress(ImportError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importlib.import_module(name)


def _collect(folder: Path) -> Outcome:
    if (folder / "error").exists():
        recorder.note_unchecked(f"--explore could not run a test again: {(folder / 'error').read_text().strip()}")
    if (folder / "imports").exists():
        _import_as_well((folder / "imports").read_text().split())
    outcome: Outcome = pickle.loads((folder / "outcome").read_bytes()) if (folder / "outcome").exists() else Outcome()
    report = journal.gather(folder, "")
    outcome.unchecked = report.unchecked
    for kernel in report.kernels:
        recorder.count_launch(kernel)
    if "coverage" in report.sections:
        recorder.add_fact("coverage", report.sections["coverage"])
    return outcome


def run_apart(work: Callable[[Save], None], autotune: str, seconds: float, tick: Callable[[], None]) -> Outcome:
    """`work` saves its outcome as it goes. The last one stands, however the process ends."""
    chosen = settings.current()
    folder = Path(tempfile.mkdtemp(dir=chosen.run_directory))
    ended, alive = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, none of which the child needs
        child = os.fork()
    if not child:
        _serve(work, folder, autotune)
    os.close(alive)
    try:
        spent, reason = _await(child, ended, seconds, tick)
    finally:
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.close(ended)
        for log in glob.glob(f"{glob.escape(chosen.runtime_log)}*.{child}"):
            os.unlink(log)
    outcome = _collect(folder)
    shutil.rmtree(folder, ignore_errors=True)
    outcome.seconds, outcome.is_late = spent, spent > seconds and not outcome.reason
    ending = f"it crashed ({signal.strsignal(-status)})" if status < 0 else f"it exited with status {status}"
    outcome.reason = outcome.reason or reason or ending
    return outcome
