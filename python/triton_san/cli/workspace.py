"""The private directory of one run."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

_SYSTEM_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def is_plain(path: object) -> bool:
    """LD_PRELOAD, PYTHONPATH and the sanitizers' options have no way to escape a separator or a quote."""
    return not re.search(r"""[\s:;,'"$%\\]""", str(path))


def create() -> tempfile.TemporaryDirectory[str]:
    """In the first folder, starting with TMPDIR, whose name is plain and from which kernels can be loaded."""
    for folder in (tempfile.gettempdir(), *_SYSTEM_FOLDERS):
        if is_plain(folder) and os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return tempfile.TemporaryDirectory(prefix="triton-san-", dir=folder, ignore_cleanup_errors=True)
    raise OSError("set TMPDIR to a writable folder that is not mounted noexec and has no space or colon in its path")


def plain_name_for(path: Path, directory: Path) -> Path:
    if is_plain(path):
        return path
    (link := directory / path.name).symlink_to(path.absolute())
    return link
