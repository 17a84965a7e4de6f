"""Keys for the cache of kernels, which are quick to work out and cover all that a kernel's code depends on."""

import hashlib
import os
from functools import cache
from pathlib import Path

import triton

import triton_san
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
    stamped = [native_file("triton-san-compile"), *theirs.glob("_C/libtriton*.so")]
    stamped += [path for folder in ("compiler", "language") for path in (theirs / folder).rglob("*.py")]
    return digest(
        triton.__version__,
        [hashlib.sha256(path.read_bytes()).digest() for path in sorted(ours.rglob("*.py"))],
        [(str(path), _stamp(path)) for path in sorted(stamped)],
    )
