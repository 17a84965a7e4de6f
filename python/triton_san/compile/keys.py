"""Keys for the cache of kernels, which are quick to work out and cover all that a kernel's code depends on."""

import hashlib
import os
from functools import cache
from pathlib import Path

import triton

import triton_san
from triton_san.installation import native_file

# An edit in one of these packages can't change a kernel's code. Two modules of `report` choose its checks.
_BYSTANDERS = ("boot", "cli", "device", "entry", "explore", "hooks", "isolation", "report")
_CHOOSERS = ("report/kinds.py", "report/suppressions.py")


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
    packages = [path for path in ours.iterdir() if path.name not in _BYSTANDERS]
    sources = [*ours.glob("*.py"), *(path for one in packages for path in one.rglob("*.py"))]
    return digest(
        triton.__version__,
        [hashlib.sha256(path.read_bytes()).digest() for path in (*sorted(sources), *map(ours.joinpath, _CHOOSERS))],
        [(str(path), _stamp(path)) for path in sorted(stamped)],
    )
