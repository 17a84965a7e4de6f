"""The command line's choices, as every process under the command receives them."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

VARIABLE = "TRITON_SAN_SETTINGS"
REPRODUCERS_FOLDER = "reproducers"  # in the run's directory

_LONGEST_VARIABLE = 32_000  # Linux refuses to start a program with one of 128 KB
_OVERFLOW_FILE = "settings.json"


@dataclass(frozen=True)
class Settings:
    tool: str | None = None  # the sanitizer in the process; None in a plain CPU run, without the triton-san command
    runs_all: bool = False  # the other tool's checks run too
    run_directory: str = ""  # private, and removed when the command ends
    runtime_log: str = ""  # the sanitizer runtime's log_path
    instrument_all: bool = False
    debug: bool = False
    dry_run: bool = False
    is_sandboxed: bool = False  # the process can change none of the user's files; see isolation/
    threads: int | None = None
    seed: int | None = None
    timeout: float | None = None
    halt: bool = False
    strict: bool = False
    suppressions: list[list[str]] = field(default_factory=list)  # a kind and a pattern each
    enabled: list[str] = field(default_factory=list)  # kinds
    baseline_entries: list[object] = field(default_factory=list)
    accepts_all: bool = False  # the run writes a baseline
    kernel_names: list[str] = field(default_factory=list)
    excluded_kernel_names: list[str] = field(default_factory=list)
    cuda: bool = False
    arch: int = 90
    devices: int = 1
    fit: list[int] = field(default_factory=list)  # architectures
    autotune: str = "all"
    explore: bool = False
    explore_budget: float | None = None
    explore_table: dict[str, Any] = field(default_factory=dict)  # see explore/engine/limits.py
    input: str | None = None  # see explore/engine/variant.py
    eager: bool = False
    reproducers: str | None = None  # the user's folder for them
    wide: bool = False
    torch_seed: int | None = None  # in the rerun of a script, the seed that its first run began with
    smallest_cases: bool = False

    @property
    def tools(self) -> tuple[str, ...]:
        """The tools whose checks run."""
        return ("asan", "tsan") if self.runs_all else (self.tool,) if self.tool else ()

    @property
    def subcommand(self) -> str:
        return "all" if self.runs_all else str(self.tool)

    @property
    def is_gathered(self) -> bool:
        """Whether a triton-san command awaits this process's findings. A process may outlive the command."""
        return os.path.isdir(self.run_directory)

    @property
    def worker_threads(self) -> int:
        return self.threads or len(os.sched_getaffinity(0))

    def to_environment(self) -> dict[str, str]:
        """If they are too long for it, the lists go to a file in the run's directory."""
        values = dict(vars(self))
        if len(json.dumps(values)) > _LONGEST_VARIABLE:
            lists = {name: values.pop(name) for name, value in vars(self).items() if isinstance(value, list)}
            with open(os.path.join(self.run_directory, _OVERFLOW_FILE), "w") as file:
                json.dump(lists, file)
        return {VARIABLE: json.dumps(values)}


@cache
def current() -> Settings:
    values = json.loads(os.environ.get(VARIABLE, "{}"))
    if folder := values.get("run_directory"):
        with suppress(FileNotFoundError), open(os.path.join(folder, _OVERFLOW_FILE)) as file:
            values |= json.load(file)
    return Settings(**values)
