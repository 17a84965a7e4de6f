"""The launch options of an AMD card, which Triton's own AMD backend parses and judges."""

from dataclasses import dataclass, fields
from typing import Any

from triton.backends.amd.compiler import HIPBackend, HIPOptions
from triton.backends.compiler import GPUTarget


@dataclass(frozen=True)
class AmdOptions(HIPOptions):
    """Triton refuses a launch's keyword that is none of these, such as `maxnreg`."""

    sanitizer: str | None = None


def parse_options(target: GPUTarget, given: dict[str, Any], tool: str | None) -> AmdOptions:
    parsed = HIPBackend(target).parse_options(given)
    fixed = {"arch": target.arch, "sanitizer": tool, "sanitize_overflow": False, "extern_libs": None}
    return AmdOptions(**{field.name: getattr(parsed, field.name) for field in fields(parsed)} | fixed)
