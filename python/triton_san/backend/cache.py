"""Triton's cache, with a key that is quick to work out and covers what a report depends on."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton.compiler import compiler
from triton.runtime.jit import JITCallable

import triton_san
from triton_san.backend.store import Store
from triton_san.installation import native_file


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()


def _stamp(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@cache
def toolchain_key() -> str:
    """Triton's own key reads all of its 500 MB library in every process. Size and time do as well."""
    ours, theirs = Path(triton_san.__file__).parent, Path(triton.__file__).parent
    sources = [ours / "abi.py", ours / "description.py"]
    sources += [
        path for folder in ("ttir", "analysis", "lowering", "backend") for path in (ours / folder).rglob("*.py")
    ]
    stamped = [native_file("triton-san-compile"), *theirs.glob("_C/libtriton*.so")]
    stamped += [path for folder in ("compiler", "language") for path in (theirs / folder).rglob("*.py")]
    return digest(
        triton.__version__,
        [path.read_bytes() for path in sorted(sources)],
        [(str(path), _stamp(path)) for path in sorted(stamped)],
    )


@cache
def install() -> None:
    stock_manager = compiler.get_cache_manager
    ours: set[str] = set()  # a plain CPU run may share its process with a GPU's backend
    stock_key, stock_source_key = compiler.get_cache_key, JITCallable.cache_key.fget

    def key(source: Any, backend: Any, options: Any, env_vars: dict[str, str]) -> str:
        if not hasattr(options, "sanitizer"):
            return stock_key(source, backend, options, env_vars)
        result = digest(source.hash(), backend.hash(), options.hash(), sorted(env_vars.items()))
        ours.add(hashlib.sha256(result.encode()).hexdigest())
        return result

    def manager(key: str) -> Any:
        return Store(key) if key in ours and not knobs.cache.manager_class else stock_manager(key)

    def source_key(function: Any) -> str:
        # Triton would give a copy of a kernel the first one's code, and with it the wrong file name.
        return digest(stock_source_key(function), function.fn.__code__.co_filename, function.raw_src[-1:])

    compiler.get_cache_key, compiler.get_cache_manager = key, manager
    JITCallable.cache_key = property(source_key)
