"""Cuts a forked process off from what it shares with its parent: open files, pipes, sockets and shared memory."""

import ctypes
import fcntl
import gc
import mmap
import os
import socket
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from triton_san.isolation.overlay import LARGEST_COPY, is_under

_MAY_MOVE_TO = 1 | 2  # MREMAP_MAYMOVE | MREMAP_FIXED
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_PATH
_DELETED = " (deleted)"


def _reopen(descriptor: int, status: os.stat_result) -> int:
    """The same file with an offset of its own. One that is open for writing becomes a copy."""
    link, flags = f"/proc/self/fd/{descriptor}", fcntl.fcntl(descriptor, fcntl.F_GETFL) & _KEPT_FLAGS
    if flags & os.O_ACCMODE == os.O_RDONLY or not os.readlink(link).endswith(_DELETED):
        copy = os.open(link, flags)
    elif status.st_size > LARGEST_COPY:
        raise OSError(f"a temporary file of over {LARGEST_COPY >> 30} GiB is open")
    else:
        copy, source = os.memfd_create("copy"), os.open(link, os.O_RDONLY)
        while os.sendfile(copy, source, None, LARGEST_COPY):
            pass
        os.close(source)
        fcntl.fcntl(copy, fcntl.F_SETFL, flags & os.O_APPEND)
    if not flags & os.O_PATH and stat.S_ISREG(status.st_mode):
        os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _stand_in(descriptor: int) -> int:
    """A socket becomes a broken one, and a pipe or a terminal leads nowhere."""
    status = os.fstat(descriptor)
    if stat.S_ISSOCK(status.st_mode) and descriptor > 2:
        ours, theirs = socket.socketpair()
        theirs.close()
        return ours.detach()
    is_random = stat.S_ISCHR(status.st_mode) and os.readlink(f"/proc/self/fd/{descriptor}").endswith("random")
    if is_random or (descriptor > 2 and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))):
        return _reopen(descriptor, status)
    return os.open(os.devnull, os.O_RDWR)


def detach_descriptors(kept: Sequence[int], own_folders: Sequence[str]) -> None:
    """Call this inside a sandbox, where opening a file for writing gives a copy."""
    outputs = [os.fstat(descriptor) for descriptor in (1, 2) if os.path.exists(f"/proc/self/fd/{descriptor}")]
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        link = f"/proc/self/fd/{descriptor}"
        if descriptor in kept or not os.path.lexists(link) or is_under(os.readlink(link), own_folders):
            continue
        if os.readlink(link).startswith("/memfd:triton-san"):
            continue
        is_log = os.fstat(descriptor).st_nlink and any(os.path.samestat(os.fstat(descriptor), one) for one in outputs)
        replacement = os.open(os.devnull, os.O_RDWR) if is_log else _stand_in(descriptor)
        os.dup2(replacement, descriptor, os.get_inheritable(descriptor))
        os.close(replacement)


def detach_shared_memory(own_folders: Sequence[str]) -> None:
    """Replaces each writable shared mapping with one of a copy. Call this inside a sandbox."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = libc.mremap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mremap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]
    with open("/proc/self/maps", "rb") as maps:
        rows = [os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in maps if line.split()[1][1::2] == b"ws"]
    for span, _, offset, _, _, path in (row if len(row) > 5 else [*row, ""] for row in rows):
        if is_under(path, own_folders):
            continue
        begin, end = (int(address, 16) for address in span.split("-"))
        size, rights = end - begin, mmap.PROT_READ | mmap.PROT_WRITE
        if os.path.isfile(path):
            with open(path, "r+b") as file:
                copy = libc.mmap(None, size, rights, mmap.MAP_SHARED, file.fileno(), int(offset, 16))
        elif size > LARGEST_COPY:
            raise OSError(f"over {LARGEST_COPY >> 30} GiB of shared memory is mapped")
        else:
            copy = libc.mmap(None, size, rights, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(copy, begin, size)
        if libc.mremap(copy, size, size, _MAY_MOVE_TO, begin) != begin:
            raise OSError(ctypes.get_errno(), f"the shared mapping of {path} can't be copied")


def adapt_databases(own_folders: Sequence[str]) -> None:
    """Lets open SQLite connections write to their copies. Call this after `detach_descriptors`.

    Before SQLite makes a journal file, it checks that the path still leads to the inode that it opened.
    """
    if not (sqlite := sys.modules.get("_sqlite3")):
        return
    found = gc.get_referrers(sqlite.Connection, *sqlite.Connection.__subclasses__())
    for connection in (one for one in found if issubclass(type(one), sqlite.Connection)):
        with suppress(sqlite.Error):  # it is closed, or another thread's
            cursor = sqlite.Cursor(connection)
            is_real = any(is_under(os.fsdecode(row[2]), own_folders) for row in cursor.execute("PRAGMA database_list"))
            if not is_real and cursor.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                cursor.execute("PRAGMA journal_mode = MEMORY").fetchall()
