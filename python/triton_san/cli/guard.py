"""Ends the command's processes when triton-san is ended, even by SIGKILL.

They can't be given a process group of their own, which would take the terminal from them. So a shell waits on a pipe
from triton-san. If that closes without a farewell, the shell runs this module.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from triton_san import settings

_WATCH = 'read child; read farewell || exec "$@" $child'
_GRACE_SECONDS = 2
_POLL_SECONDS = 0.05


@contextmanager
def standing_by(directory: Path) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the command's process id."""
    command = ["/bin/sh", "-c", _WATCH, "triton-san-guard", sys.executable, "-m", __name__, str(directory)]
    silence = subprocess.DEVNULL
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=silence,
        stderr=silence,
        bufsize=0,
        cwd=Path(__file__).parents[2],
        start_new_session=True,
    ) as shell:

        def tell(line: object) -> None:
            assert shell.stdin
            with suppress(BrokenPipeError):
                shell.stdin.write(f"{line}\n".encode())

        yield tell
        tell("\n")


def end_processes(directory: Path, children: list[int]) -> None:
    """Those that have this run's settings in their environment, the given ones, and all their descendants."""
    import psutil

    def is_ours(process: Any) -> bool:
        return process.pid in children or directory.name in (process.info["environ"] or {}).get(settings.VARIABLE, "")

    start, alive = time.monotonic(), set()
    while time.monotonic() - start < 2 * _GRACE_SECONDS:
        everyone = [one for one in psutil.process_iter(["environ", "ppid", "status"]) if one.pid != os.getpid()]
        running = [one for one in everyone if one.info["status"] != psutil.STATUS_ZOMBIE]
        found = [one for one in running if one in alive or is_ours(one)]
        for parent in found:  # the list grows, with parents ahead of their children
            found += [one for one in running if one.info["ppid"] == parent.pid and one not in found]
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                if time.monotonic() - start > _GRACE_SECONDS:
                    process.kill()
                elif process not in alive:
                    process.terminate()
        alive, children = set(found), []
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    end_processes(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
