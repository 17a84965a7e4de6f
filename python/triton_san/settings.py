"""The command line's choices, as every process under the command receives them."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from functools import cache

VARIABLE = "TRITON_SAN_SETTINGS"


@dataclass(frozen=True)
class Settings:
    tool: str | None = None  # None in a plain CPU run, without the triton-san command
    run_directory: str = ""  # private, and removed when the command ends
    runtime_log: str = ""  # the sanitizer runtime's log_path
    instrument_all: bool = False
    debug: bool = False
    threads: int | None = None
    seed: int | None = None
    timeout: float | None = None
    halt: bool = False
    strict: bool = False
    suppressions: list[list[str]] = field(default_factory=list)  # a kind and a pattern each
    enabled: list[str] = field(default_factory=list)  # kinds
    kernel_names: list[str] = field(default_factory=list)
    excluded_kernel_names: list[str] = field(default_factory=list)
    cuda: bool = False
    arch: int = 90
    autotune: str = "all"

    @property
    def is_gathered(self) -> bool:
        """Whether a triton-san command awaits this process's findings. A process may outlive the command."""
        return os.path.isdir(self.run_directory)

    @property
    def worker_threads(self) -> int:
        return self.threads or len(os.sched_getaffinity(0))

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}


@cache
def current() -> Settings:
    return Settings(**json.loads(os.environ.get(VARIABLE, "{}")))
