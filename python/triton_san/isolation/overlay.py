"""A copy-on-write view of the whole file system, kept in an ordinary folder.

Before a directory first changes, it is *mirrored*: the overlay gets a directory of that path, with a placeholder for
each entry. From then on the mirror says which names exist, so the kernel's own `rename` and `unlink` do the right thing
there. A file's placeholder holds the path of the real file, and gives way to a copy when the file is first changed.
"""

import errno
import filecmp
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum

LARGEST_COPY = 1 << 30  # of a file that is changed in place

_PLACEHOLDER_TIME = 1_234_567  # the modification time that marks one
_MOST_LINKS = 40
_KERNELS_OWN = ("/proc", "/sys")
_OF_A_PROCESS = re.compile(r"/proc/\d+/")


class Intent(Enum):
    """What a system call means to do with a path."""

    READ = "read"
    MODIFY = "modify"  # change a file's contents or attributes
    CREATE = "create"  # as MODIFY, but the file may be new
    OVERWRITE = "overwrite"  # as CREATE, and the old contents are discarded
    ADD = "add"  # a name that must be new
    REMOVE = "remove"
    MOVE = "move"  # either side of a rename


class RefusedError(PermissionError):
    """The overlay can't take this change, so it must not happen. The message completes "it tried to"."""


def is_under(path: str, folders: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_placeholder(status: os.stat_result) -> bool:
    return status.st_mtime == _PLACEHOLDER_TIME


def _add_placeholder(real: str, placeholder: str) -> None:
    if os.path.islink(real):
        return os.symlink(os.readlink(real), placeholder)
    if os.path.isdir(real):
        os.mkdir(placeholder)
    else:
        with open(placeholder, "wb") as file:
            file.write(os.fsencode(real))
    return os.utime(placeholder, (0, _PLACEHOLDER_TIME))


class Overlay:
    """`folder` keeps the changes. Those under the `writable` folders reach the real file system."""

    def __init__(self, folder: str, writable: Sequence[str]) -> None:
        self.root, self.writable = os.path.join(folder, "files"), [*writable, folder]
        self._log = os.path.join(folder, "changed")
        self._logged: set[str] = set()
        self._unlistable: set[str] = set()  # mirrors that lack some names, as their directory can't be read
        self.is_changed = os.path.exists(self.root)

    def start_from(self, other: "Overlay") -> None:
        """Begins with a copy of another overlay's changes."""
        if other.is_changed:
            shutil.copytree(other.root, self.root, symlinks=True, ignore=_special_files)
            self._unlistable, self.is_changed = set(other._unlistable), True

    def as_seen(self, real: str) -> str:
        """The path by which the process knows a file that it has open."""
        return (real.removeprefix(self.root) or "/") if is_under(real, [self.root]) else real

    def _locate(self, path: str) -> str:
        """Where a path that has no links in it really is."""
        if not self.is_changed or is_under(path, (*self.writable, *_KERNELS_OWN)):
            return path
        if status := _status(ours := self.root + path):
            if not _is_placeholder(status):
                return ours
            if stat.S_ISDIR(status.st_mode):
                return path
            with open(ours, "rb") as placeholder:
                return os.fsdecode(placeholder.read())
        parent = _status(os.path.dirname(ours))
        is_gone = parent and not _is_placeholder(parent) and os.path.dirname(path) not in self._unlistable
        return ours if is_gone else path

    def resolve(self, path: str, follows: bool, process: int) -> str:
        """An absolute path with its links followed, as the kernel would in this view. The last only if `follows`."""
        pending, reached, links = path.split("/")[::-1], "/", 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                reached = os.path.dirname(reached) if name == ".." else reached
                continue
            is_self = reached == "/proc" and name in ("self", "thread-self") and (pending or follows)
            candidate = os.path.join(reached, str(process) if is_self else name)
            real = self._locate(candidate)
            if (pending or follows) and os.path.islink(real):
                target, links = os.readlink(real), links + 1
                if links > _MOST_LINKS:
                    raise OSError(errno.ELOOP, path)
                if reached.startswith("/proc") and (":[" in target or target.endswith(" (deleted)")):
                    return "/".join([candidate, *pending[::-1]])  # a descriptor that has no path
                pending += self.as_seen(target).split("/")[::-1]
                reached = "/" if target.startswith("/") else reached
            elif any(pending) and not os.path.isdir(real):
                raise OSError(errno.ENOTDIR if os.path.lexists(real) else errno.ENOENT, path)
            else:
                reached = candidate
        return reached

    def _mirror(self, folder: str) -> None:
        ours = self.root + folder
        if folder != "/":
            self._mirror(os.path.dirname(folder))
        if (status := _status(ours)) and not _is_placeholder(status):
            return
        os.makedirs(ours, exist_ok=True)
        self.is_changed = True
        try:
            names = os.listdir(folder)
        except PermissionError:
            names = []
            self._unlistable.add(folder)
        for name in names:
            with suppress(FileNotFoundError):  # someone has just removed it
                _add_placeholder(os.path.join(folder, name), os.path.join(ours, name))
        real = os.stat(folder)
        os.chmod(ours, stat.S_IMODE(real.st_mode) | stat.S_IRWXU)
        os.utime(ours, ns=(real.st_atime_ns, real.st_mtime_ns))

    def _mirror_tree(self, folder: str) -> None:
        self._mirror(folder)
        for entry in list(os.scandir(self.root + folder)):
            if entry.is_dir(follow_symlinks=False):
                self._mirror_tree(os.path.join(folder, entry.name))

    def _copy_up(self, path: str, real: str, keeps_contents: bool) -> None:
        if keeps_contents and os.path.getsize(real) > LARGEST_COPY:
            raise RefusedError(errno.EFBIG, f"change {path}, which has over {LARGEST_COPY >> 30} GiB")
        draft = f"{self.root}.draft"
        shutil.copyfile(real if keeps_contents else os.devnull, draft)
        shutil.copystat(real, draft)
        os.replace(draft, self.root + path)

    def translate(self, path: str, intent: Intent, is_mapped: bool = False) -> str:
        """The real path on which to make a call, for a resolved one. `is_mapped` says that the caller has mapped it."""
        real = self._locate(path)
        if intent is Intent.READ or is_under(path, self.writable) or _OF_A_PROCESS.match(path):
            return real
        if is_under(path, _KERNELS_OWN):
            raise RefusedError(errno.EACCES, f"change {path}")
        status, parent, is_ours = _status(real), os.path.dirname(path), is_under(real, [self.root])
        if intent in (Intent.MODIFY, Intent.REMOVE) and not status:
            raise OSError(errno.ENOENT, path)
        if intent is Intent.ADD and status:
            raise OSError(errno.EEXIST, path)
        if status and intent in (Intent.CREATE, Intent.OVERWRITE) and not is_ours:
            if stat.S_ISCHR(status.st_mode) or stat.S_ISDIR(status.st_mode):  # such as /dev/null, or an error
                return real
            if not os.access(real, os.W_OK):
                raise OSError(errno.EACCES, path)
        if (not status or intent in (Intent.REMOVE, Intent.MOVE)) and _is_read_only(parent):
            raise OSError(errno.EACCES, path)
        self._mirror(parent)
        if status and stat.S_ISDIR(status.st_mode):
            (self._mirror_tree if intent is Intent.MOVE else self._mirror)(path)
        elif status and intent not in (Intent.REMOVE, Intent.MOVE) and not stat.S_ISLNK(status.st_mode):
            if not (is_ours or stat.S_ISREG(status.st_mode)):
                raise RefusedError(errno.EACCES, f"write to {path}, which is no plain file")
            if not is_ours or (is_mapped and intent is Intent.OVERWRITE):  # cutting a mapped file short is a SIGBUS
                self._copy_up(path, real, keeps_contents=intent is not Intent.OVERWRITE)
        if path not in self._logged:
            self._logged.add(path)
            with open(self._log, "ab") as log:
                log.write(os.fsencode(path) + b"\0")
        return self.root + path

    def _touched(self) -> list[str]:
        with suppress(FileNotFoundError), open(self._log, "rb") as log:
            return os.fsdecode(log.read()).split("\0")[:-1]
        return []

    def new_folders(self) -> list[str]:
        return [path for path in self._touched() if os.path.isdir(self.root + path) and not os.path.lexists(path)]

    def changes(self) -> Iterator[tuple[str, str | None]]:
        """Each file that differs from the real one, with where its contents are, or None if it was removed."""
        for path in self._touched():
            ours = self._locate(path)
            if not os.path.lexists(self.root + path):
                yield from [(path, None)] if os.path.lexists(path) else []
            elif os.path.isfile(ours) and not (os.path.isfile(path) and filecmp.cmp(ours, path)):
                yield path, ours


def _is_read_only(folder: str) -> bool:
    return os.path.isdir(folder) and not os.access(folder, os.W_OK)


def _special_files(folder: str, names: list[str]) -> list[str]:
    modes = ((name, os.lstat(os.path.join(folder, name)).st_mode) for name in names)
    return [name for name, mode in modes if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)]
