"""The environment in which the command runs."""

import os
import re
import sys
from pathlib import Path

from triton_san.installation import llvm
from triton_san.settings import Settings

_BOOT = Path(__file__).parent.parent / "boot"

# The user's own options come after the defaults, and before what the reports can't do without.
_DEFAULT_OPTIONS = {
    "asan": "detect_leaks=0 detect_odr_violation=0 alloc_dealloc_mismatch=0 new_delete_type_mismatch=0 "
    "allocator_may_return_null=1 detect_container_overflow=0 malloc_context_size=8",
    # Python and torch aren't instrumented, so what TSan would see of them is half a picture.
    "tsan": "ignore_noninstrumented_modules=1 ignore_interceptors_accesses=1 report_thread_leaks=0 "
    "report_signal_unsafe=0 report_mutex_bugs=0 detect_deadlocks=0 die_after_fork=0 allocator_may_return_null=1 "
    "atexit_sleep_ms=0",
}
_REQUIRED_OPTIONS = {
    # Triton's LLVM gives a thread that compiles a signal stack from malloc, which ASan would try to unmap.
    "asan": "halt_on_error=0 suppress_equal_pcs=0 fast_unwind_on_fatal=1 color=never use_sigaltstack=0",
    "tsan": "halt_on_error=0 exitcode=0 suppress_equal_stacks=0 suppress_equal_addresses=0 color=never",
}


def _options_variable(tool: str) -> str:
    return f"{tool.upper()}_OPTIONS"


def runtime_log(tool: str, run_directory: Path) -> str:
    """The user's log_path, if that is a file."""
    given = re.findall(r"""\blog_path=("[^"]*"|'[^']*'|[^\s:,]*)""", os.environ.get(_options_variable(tool), ""))
    path = given[-1].strip("\"'") if given else ""
    return str(run_directory / "runtime") if path in ("", "stderr", "stdout") else os.path.abspath(path)


def _quoted(path: object) -> str:
    return f"'{path}'" if '"' in str(path) else f'"{path}"'


def _prepend(name: str, value: object, separator: str = os.pathsep) -> str:
    return separator.join(filter(None, [str(value), os.environ.get(name)]))


def child_environment(settings: Settings) -> dict[str, str]:
    assert settings.tool
    tool, variable = settings.tool, _options_variable(settings.tool)
    symbolizer = f"external_symbolizer_path={_quoted(llvm().program('llvm-symbolizer'))}"
    options = [
        _DEFAULT_OPTIONS[tool],
        symbolizer,
        os.environ.get(variable, ""),
        _REQUIRED_OPTIONS[tool],
        f"log_path={_quoted(settings.runtime_log)}",
    ]
    return {
        **os.environ,
        **settings.to_environment(),
        variable: " ".join(options),
        "LD_PRELOAD": _prepend("LD_PRELOAD", llvm().sanitizer_runtime(tool)),
        "PYTHONPATH": _prepend("PYTHONPATH", _BOOT),
        "PATH": _prepend("PATH", Path(sys.executable).parent),
        "CUDA_VISIBLE_DEVICES": "",
    }
