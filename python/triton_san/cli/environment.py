"""The environment in which the command runs."""

import os
import re
import shlex
import sys
from pathlib import Path

from triton_san import settings as outer_settings
from triton_san.cli.workspace import plain_name_for
from triton_san.installation import llvm, native_file
from triton_san.report import mailbox
from triton_san.settings import Settings

_BOOT = Path(__file__).parent.parent / "boot"
_CXX_LIBRARY = "libstdc++.so.6"  # conda-forge's TSan runtime doesn't link it, and crashes a shell without it
_SANITIZER_RUNTIME = re.compile(r"(libclang_rt\.|lib)[at]san[-.]")

# The user's own options come after the defaults, and before what the reports can't do without.
_DEFAULT_OPTIONS = {
    "asan": "detect_leaks=0 detect_odr_violation=0 alloc_dealloc_mismatch=0 new_delete_type_mismatch=0 "
    "allocator_may_return_null=1 detect_container_overflow=0 malloc_context_size=2",
    # Python and torch aren't instrumented, so what TSan would see of them is half a picture.
    "tsan": "ignore_noninstrumented_modules=1 ignore_interceptors_accesses=1 report_thread_leaks=0 "
    "report_signal_unsafe=0 report_mutex_bugs=0 detect_deadlocks=0 die_after_fork=0 allocator_may_return_null=1 "
    "atexit_sleep_ms=0 abort_on_error=1",
}
# A crash in host code stays the crash that it is, with its own exit status.
_DEFAULT_SIGNALS = "handle_segv=0 handle_sigbus=0 handle_sigfpe=0"
_REQUIRED_OPTIONS = {
    # Triton's LLVM gives a thread that compiles a signal stack from malloc, which ASan would try to unmap.
    "asan": "halt_on_error=0 suppress_equal_pcs=0 fast_unwind_on_fatal=1 color=never use_sigaltstack=0 print_summary=1",
    "tsan": "halt_on_error=0 exitcode=0 suppress_equal_stacks=0 suppress_equal_addresses=0 color=never print_summary=1",
}


def _options_variable(tool: str) -> str:
    return f"{tool.upper()}_OPTIONS"


def users_log(tool: str) -> str | None:
    """The user's log_path, if that is a file."""
    given = re.findall(r"""\blog_path=("[^"]*"|'[^']*'|[^\s:,]*)""", os.environ.get(_options_variable(tool), ""))
    path = given[-1].strip("\"'") if given else ""
    return None if path in ("", "stderr", "stdout", outer_settings.current().runtime_log) else path


def _prepend(name: str, value: object) -> str:
    return os.pathsep.join(filter(None, [str(value), os.environ.get(name)]))


def _preload(runtime: Path) -> str:
    """The runtime must come first, and a process can hold only one."""
    others = re.split(r"[ :]+", os.environ.get("LD_PRELOAD", ""))
    if "tsan" in runtime.name and _CXX_LIBRARY not in others:
        others.append(_CXX_LIBRARY)
    return ":".join([str(runtime), *(one for one in others if one and not _SANITIZER_RUNTIME.match(Path(one).name))])


def _symbolizer(directory: Path) -> Path:
    """A script that keeps the sanitizer out of llvm-symbolizer, and llvm-symbolizer off the network."""
    script, program = directory / "llvm-symbolizer", shlex.join(llvm().symbolizer())
    script.write_bytes(os.fsencode(f'#!/bin/sh\nunset LD_PRELOAD DEBUGINFOD_URLS\nexec {program} "$@"\n'))
    script.chmod(0o700)
    return script


def child_environment(settings: Settings) -> dict[str, str]:
    assert settings.tool
    tool, variable = settings.tool, _options_variable(settings.tool)
    directory, programs = Path(settings.run_directory), str(Path(sys.executable).parent)
    for name in ("libtriton_san_runtime.so", "triton-san-compile"):
        native_file(name)  # better missed now than at the first launch
    options = [
        _DEFAULT_OPTIONS[tool],
        _DEFAULT_SIGNALS,
        f"external_symbolizer_path={_symbolizer(directory)}",
        os.environ.get(variable, ""),
        _REQUIRED_OPTIONS[tool],
        f"log_path={settings.runtime_log}",
    ]
    return {
        **{name: value for name, value in os.environ.items() if name != mailbox.VARIABLE},
        **settings.to_environment(),
        variable: " ".join(options),
        "LD_PRELOAD": _preload(plain_name_for(llvm().sanitizer_runtime(tool), directory)),
        "PYTHONPATH": _prepend("PYTHONPATH", plain_name_for(_BOOT, directory)),
        "PATH": os.pathsep.join([programs] * (os.pathsep not in programs) + os.get_exec_path()),
        "CUDA_VISIBLE_DEVICES": "",
    }
