"""Lets the command be gdb, which should start a sanitized program without being one."""

import os
import shlex
from pathlib import Path

# gdb is several times slower under a sanitizer, and has a Python of its own.
_FOR_THE_PROGRAM = ("LD_PRELOAD", "PYTHONPATH")


def is_debugger(command: list[str]) -> bool:
    return Path(command[0]).name in ("gdb", "gdb-multiarch")


def adapt(command: list[str], environment: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and the environment to start it in, which are unchanged unless it is gdb."""
    if not is_debugger(command):
        return command, environment
    wrapper = shlex.join(["env", *(f"{name}={environment[name]}" for name in _FOR_THE_PROGRAM)])
    # A kernel is loaded at its first launch, long after breakpoints in it are set.
    options = ["-iex", f"set exec-wrapper {wrapper}", "-iex", "set breakpoint pending on"]
    own = {name: value for name, value in environment.items() if name not in _FOR_THE_PROGRAM}
    own |= {name: os.environ[name] for name in _FOR_THE_PROGRAM if name in os.environ}
    return [command[0], *options, *command[1:]], own
