"""The system calls of x86-64 Linux that can change something outside a process, and the filter that stops at them."""

import ctypes
import errno
import os
import struct
from dataclasses import dataclass

from triton_san.isolation.overlay import Intent

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400


@dataclass(frozen=True)
class PathArgument:
    """Where a call has a path, by the positions of its arguments."""

    path: int
    intent: Intent | None  # None for `open`, whose flags decide
    folder: int | None = None  # the descriptor that a relative path starts from
    follows: bool = True  # a link at its end
    flags: int | None = None

    def interpret(self, arguments: list[int]) -> tuple[Intent, bool]:
        """The intent of one call, and whether it follows a link at the path's end."""
        flags = 0 if self.flags is None else arguments[self.flags]
        if self.intent:
            return self.intent, not flags & _AT_SYMLINK_NOFOLLOW if self.follows else bool(flags & _AT_SYMLINK_FOLLOW)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return Intent.ADD, False
        if flags & os.O_PATH or not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            return Intent.READ, not flags & os.O_NOFOLLOW
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return Intent.MODIFY, True
        return Intent.OVERWRITE if flags & os.O_TRUNC else Intent.CREATE, not flags & os.O_NOFOLLOW


def _first(intent: Intent, follows: bool = True) -> list[PathArgument]:
    return [PathArgument(0, intent, follows=follows)]


def _at(intent: Intent | None, follows: bool = True, flags: int | None = None, folder: int = 0) -> list[PathArgument]:
    return [PathArgument(folder + 1, intent, folder, follows, flags)]


PATH_CALLS: dict[int, list[PathArgument]] = {
    2: [PathArgument(0, None, flags=1)],  # open
    257: _at(None, flags=2),  # openat
    85: _first(Intent.OVERWRITE),  # creat
    # stat, access, execve, chdir, statfs, getxattr, listxattr
    **dict.fromkeys((4, 21, 59, 80, 137, 191, 194), _first(Intent.READ)),
    **dict.fromkeys((6, 89, 192, 195), _first(Intent.READ, False)),  # lstat, readlink, lgetxattr, llistxattr
    **dict.fromkeys((262, 439), _at(Intent.READ, flags=3)),  # newfstatat, faccessat2
    267: _at(Intent.READ, False),  # readlinkat
    269: _at(Intent.READ),  # faccessat
    322: _at(Intent.READ, flags=4),  # execveat
    332: _at(Intent.READ, flags=2),  # statx
    # truncate, chmod, chown, utime, setxattr, removexattr, utimes
    **dict.fromkeys((76, 90, 92, 132, 188, 197, 235), _first(Intent.MODIFY)),
    **dict.fromkeys((94, 189, 198), _first(Intent.MODIFY, False)),  # lchown, lsetxattr, lremovexattr
    **dict.fromkeys((261, 268), _at(Intent.MODIFY)),  # futimesat, fchmodat
    **dict.fromkeys((280, 452), _at(Intent.MODIFY, flags=3)),  # utimensat, fchmodat2
    260: _at(Intent.MODIFY, flags=4),  # fchownat
    **dict.fromkeys((83, 133), _first(Intent.ADD, False)),  # mkdir, mknod
    **dict.fromkeys((258, 259), _at(Intent.ADD, False)),  # mkdirat, mknodat
    **dict.fromkeys((84, 87), _first(Intent.REMOVE, False)),  # rmdir, unlink
    263: _at(Intent.REMOVE, False),  # unlinkat
    82: [PathArgument(position, Intent.MOVE, follows=False) for position in (0, 1)],  # rename
    **dict.fromkeys((264, 316), _at(Intent.MOVE, False) + _at(Intent.MOVE, False, folder=2)),  # renameat, renameat2
    86: [*_first(Intent.MODIFY, False), PathArgument(1, Intent.ADD, follows=False)],  # link
    265: _at(Intent.MODIFY, False, flags=4) + _at(Intent.ADD, False, folder=2),  # linkat
    88: [PathArgument(1, Intent.ADD, follows=False)],  # symlink
    266: _at(Intent.ADD, False, folder=1),  # symlinkat
}
ACCESS, EXECVE, GETCWD = 21, 59, 79
SOCKET, CONNECT, BIND, LISTEN = 41, 42, 49, 50
CHANGES_BY_DESCRIPTOR = (91, 93, 190, 199)  # fchmod, fchown, fsetxattr, fremovexattr
SIGNALS = (62, 129)  # kill, rt_sigqueueinfo
# These would get round the overlay: pivot_root, chroot, mount, umount2, open_by_handle_at, io_uring_setup and openat2.
# Libraries fall back on older calls for the last two, as for any call that is newer than this table.
ABSENT = (155, 161, 165, 166, 304, 425, 437)
NEWEST_KNOWN = 462

_X86_64 = 0xC000003E
_LOAD, _IF_EQUAL, _IF_GREATER, _RETURN = 0x20, 0x15, 0x25, 0x06
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x50000
_SECCOMP, _SET_FILTER, _ALL_THREADS, _SET_NO_NEW_PRIVILEGES = 317, 1, 1, 38


def install_filter() -> None:
    """Has every thread of this process, and all that they start, stop at these calls for good. Raises OSError."""
    traced = [*PATH_CALLS, GETCWD, SOCKET, CONNECT, BIND, LISTEN, *CHANGES_BY_DESCRIPTOR, *SIGNALS, *ABSENT]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _FAIL | errno.ENOSYS), (_LOAD, 0, 0, 0)]
    program.append((_IF_GREATER, len(traced) + 1, 0, NEWEST_KNOWN))
    program += [(_IF_EQUAL, len(traced) - position, 0, number) for position, number in enumerate(traced)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _TRACE)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    libc, description = ctypes.CDLL(None, use_errno=True), struct.pack("HP", len(program), ctypes.addressof(code))
    if libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or libc.syscall(_SECCOMP, _SET_FILTER, _ALL_THREADS, description):
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
