"""Watches Triton's front end as it turns a kernel's source into IR."""

import threading
from functools import cache
from typing import Any

from triton.compiler.compiler import ASTSource

_latest = threading.local()


class _WatchedOptions:
    def __init__(self, options: Any) -> None:
        self._options = options

    def __getattr__(self, name: str) -> Any:
        _latest.has_read_warps |= name in ("num_warps", "num_stages", "num_ctas", "maxnreg")
        return getattr(self._options, name)


def has_read_warps() -> bool:
    """Whether this thread's latest kernel depends on its warps or stages, as through `tl.extra.cuda.num_warps`."""
    return getattr(_latest, "has_read_warps", True)


@cache
def install() -> None:
    stock = ASTSource.make_ir

    def make_ir(source: Any, target: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(options, "sanitizer"):
            return stock(source, target, options, *args, **kwargs)
        _latest.has_read_warps = False
        return stock(source, target, _WatchedOptions(options), *args, **kwargs)

    ASTSource.make_ir = make_ir
