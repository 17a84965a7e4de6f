"""Watches a kernel being compiled: what the front end reads of its options, how long it takes, and if it fails."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure

from triton_san.ir.core import UnsupportedError
from triton_san.patching import Patches, collector
from triton_san.process.progress import ticking
from triton_san.report.recorder import recorder

patches = Patches()
_latest = threading.local()
_parsing = threading.RLock()
_front_end = threading.RLock()  # it holds the GIL, so in turns the first kernel gets to a worker sooner


class _WatchedOptions:
    def __init__(self, options: Any) -> None:
        self._options = options

    def __getattr__(self, name: str) -> Any:
        _latest.has_read_warps |= name in ("num_warps", "num_stages", "num_ctas", "maxnreg")
        return getattr(self._options, name)


def has_read_warps() -> bool:
    """Whether this thread's latest kernel depends on its warps or stages, as through `tl.extra.cuda.num_warps`."""
    return getattr(_latest, "has_read_warps", True)


@contextmanager
def step(name: str | None = None) -> Iterator[None]:
    """A part of the compile of a kernel, by default this thread's latest. The program may swallow an error."""
    name = name or str(getattr(_latest, "name", "a kernel"))
    try:
        with ticking(name, "compiling"), collector.paused():  # its objects die young, unless a pass promotes them
            yield
    except Exception as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__ and causes[-1].__cause__ not in causes:
            causes.append(causes[-1].__cause__)
        # A static assertion rules the kernel out on a GPU too, so there is nothing to check.
        if not any(isinstance(cause, CompileTimeAssertionFailure) for cause in causes):
            reason = str(getattr(causes[-1], "error_message", None) or causes[-1]).strip().partition("\n")[0]
            for refusal in (causes[-1], causes[-1].__context__):
                if isinstance(refusal, UnsupportedError):
                    reason = " ".join(str(refusal).split())  # with its line
            recorder.note_unchecked(f"{name} did not compile: {reason or type(causes[-1]).__name__}")
        raise


@patches.wrap("triton.experimental.gluon._runtime:GluonASTSource.make_ir", "notice a kernel that fails to compile")
@patches.wrap("triton.compiler.compiler:ASTSource.make_ir", "notice a kernel that fails to compile")
def _make_ir(stock: Callable[..., Any], source: Any, target: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(options, "sanitizer"):
        return stock(source, target, options, *args, **kwargs)
    _latest.name, _latest.has_read_warps = source.name, False
    with step(), _front_end:
        return stock(source, target, _WatchedOptions(options), *args, **kwargs)


@patches.wrap("triton.runtime.jit:JITCallable.parse", "compile autotune configs on several threads")
def _parse_in_turn(stock: Callable[[Any], Any], function: Any) -> Any:
    """Python 3.11 has one count of `ast.parse`'s depth for all threads, and raises if two disturb it."""
    with _parsing:
        return stock(function)
