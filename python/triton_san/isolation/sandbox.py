"""Puts this process, and all that it starts, where its changes to files reach only a private copy."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from triton_san.isolation import inheritance, syscalls
from triton_san.isolation.layer import POLICY_FILE, REFUSALS_FILE
from triton_san.isolation.overlay import Overlay
from triton_san.isolation.tracer import REQUEST

_SET_TRACER = 0x59616D61  # PR_SET_PTRACER, which Yama asks for
_TRACER = "import sys; sys.path.append(sys.argv[1]); from triton_san.isolation import tracer; tracer.main()"


class IsolationError(OSError):
    """The user's files can't be protected here, so the run must not start."""


def inductor_cache() -> Path:
    """Where Inductor's files for triton-san go, unless the user names a folder that can be written."""
    return Path(tempfile.gettempdir(), f"torchinductor_{os.getuid()}", "triton-san")


def _caches() -> Iterator[str]:
    """The folders of compiled kernels, which are disposable, and which later runs gain from."""
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    kernels = os.environ.get("TRITON_CACHE_DIR") or os.path.join(home, ".triton", "cache")
    for cache in (kernels, os.environ.get("TORCHINDUCTOR_CACHE_DIR") or inductor_cache()):
        with suppress(OSError):
            os.makedirs(cache, exist_ok=True)
            if not Path.cwd().is_relative_to(os.path.realpath(cache)):
                yield os.path.realpath(cache)


def _outermost(run_directory: Path) -> Path:
    """A run inside a sandbox has that sandbox's folder for its directory."""
    return _outermost(run_directory.parent) if (run_directory / POLICY_FILE).exists() else run_directory


def _start_tracer() -> None:
    command = [sys.executable, "-I", "-S", "-c", _TRACER, str(Path(__file__).parents[2]), str(os.getpid())]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        start_new_session=True,
    ) as starter:
        assert starter.stdin and starter.stdout
        if not (tracer := starter.stdout.readline()):
            raise OSError("the tracer did not start")
        ctypes.CDLL(None).prctl(_SET_TRACER, ctypes.c_ulong(int(tracer)), 0, 0, 0)
        starter.stdin.write(b"\n")
        if (answer := starter.stdout.readline()) != b"\n":
            raise OSError(answer.decode().strip())
    syscalls.install_filter()


class Sandbox:
    """A handle on the folder that keeps one sandbox's state, for the process inside it and for those outside."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls, run_directory: str, is_sealed: bool) -> "Sandbox":
        """Writes under `run_directory` stay real.

        A sealed sandbox also can't connect or send signals to what it didn't start, and ends with its first process.
        """
        folder = Path(tempfile.mkdtemp(prefix="", dir=run_directory)).resolve()
        (folder / POLICY_FILE).write_text(
            json.dumps({"writable": [str(_outermost(folder.parent)), *_caches()], "is_sealed": is_sealed})
        )
        return cls(folder)

    @property
    def _writable(self) -> list[str]:
        return json.loads((self.folder / POLICY_FILE).read_bytes())["writable"]

    def enter(self) -> None:
        """Files that are open already stay real. Raises IsolationError."""
        request = f"{REQUEST}{self.folder}"
        if os.access(request, os.F_OK):  # a tracer is there
            return
        try:
            _start_tracer()
        except OSError as error:
            cause = error.strerror or error
            raise IsolationError(
                f"files can't be protected without ptrace and seccomp, or in a debugger ({cause})"
            ) from None
        if not os.access(request, os.F_OK):
            raise IsolationError("files can't be protected, as the tracer does not answer")

    def enter_after_fork(self, kept_descriptors: Sequence[int]) -> None:
        """Enters, and also cuts the process off from the files and memory that it shares with its parent."""
        self.enter()
        try:
            inheritance.detach_descriptors(kept_descriptors, self._writable)
            inheritance.detach_shared_memory(self._writable)
        except OSError as error:
            raise IsolationError(f"what the process has open can't be protected ({error})") from None
        inheritance.adapt_databases(self._writable)

    @staticmethod
    def leave() -> None:
        """Processes that were started inside stay there."""
        os.access(REQUEST, os.F_OK)

    @property
    def overlay(self) -> Overlay:
        """The files as the processes inside have left them."""
        return Overlay(str(self.folder), self._writable)

    def refusals(self) -> list[str]:
        """What the processes tried that could not be allowed. Each completes "it tried to"."""
        path = self.folder / REFUSALS_FILE
        return list(dict.fromkeys(map(json.loads, path.read_text().splitlines()))) if path.exists() else []
