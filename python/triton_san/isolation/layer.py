"""What the tracer does with each system call of the processes in one sandbox."""

import errno
import json
import os
import socket
import struct
from contextlib import suppress

from triton_san.isolation import syscalls
from triton_san.isolation.overlay import Intent, Overlay, RefusedError, is_under
from triton_san.isolation.ptrace import StoppedCall
from triton_san.isolation.syscalls import PathArgument

POLICY_FILE, REFUSALS_FILE = "policy.json", "refusals"

_WORKING_FOLDER = -100  # AT_FDCWD
_LONGEST_SOCKET_PATH = 107
_LISTENING = "0A"
_LOOPBACK = (b"\x7f\0\0\1", bytes(4), bytes(15) + b"\1", bytes(16), bytes(10) + b"\xff\xff\x7f\0\0\1")


class Layer:
    """One sandbox, as the tracer sees it. It may lie inside an `outer` one, and then starts with that one's files."""

    def __init__(self, folder: str, owner: int, outer: "Layer | None") -> None:
        with open(os.path.join(folder, POLICY_FILE)) as file:
            policy = json.load(file)
        self.owner, self.outer, self._folder = owner, outer, folder
        self.is_sealed: bool = policy["is_sealed"] or bool(outer and outer.is_sealed)
        self.members: set[int] = {owner}  # processes
        self._overlay = Overlay(folder, policy["writable"])
        self._listeners: set[str] = set()  # the inodes of the members' listening sockets
        if outer:
            self._overlay.start_from(outer._overlay)

    def handle(self, call: StoppedCall, process: int) -> None:
        """Lets the call through, rewrites it, or answers it. One that we fail on fails, and does nothing."""
        try:
            self._handle(call, process)
        except OSError as error:
            if isinstance(error, RefusedError) or error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._note(error.strerror if isinstance(error, RefusedError) else "write more than TMPDIR has room for")
            call.answer(-(error.errno or errno.EIO))

    def _note(self, refusal: str | None) -> None:
        with suppress(OSError), open(os.path.join(self._folder, REFUSALS_FILE), "a") as file:
            file.write(json.dumps(refusal) + "\n")

    def _handle(self, call: StoppedCall, process: int) -> None:
        number = call.number
        if number in syscalls.PATH_CALLS:
            self._redirect_paths(call, process, syscalls.PATH_CALLS[number])
        elif number in syscalls.CHANGES_BY_DESCRIPTOR:
            self._spare_real_file(call, 0)
        elif number == syscalls.GETCWD and self._overlay.is_changed:
            folder = os.fsencode(self._start_of(call, None)) + b"\0"
            if len(folder) > call.arguments[1]:
                raise OSError(errno.ERANGE, "")
            call.write(call.arguments[0], folder)
            call.answer(len(folder))
        elif number in (syscalls.BIND, syscalls.CONNECT):
            self._redirect_address(call, process)
        elif number == syscalls.LISTEN:
            self._listeners.add(str(os.stat(f"/proc/{call.thread}/fd/{call.descriptor(0)}").st_ino))
        elif number in syscalls.ABSENT or number > syscalls.NEWEST_KNOWN:
            call.answer(-errno.ENOSYS)
        elif self.is_sealed and number == syscalls.SOCKET:  # a datagram needs no `connect`
            if call.descriptor(0) != socket.AF_NETLINK and call.descriptor(1) & 0xF != socket.SOCK_STREAM:
                raise RefusedError(errno.EACCES, "use the network")
        elif self.is_sealed and number in syscalls.SIGNALS:
            target = call.descriptor(0)
            if call.descriptor(1) and target and abs(target) not in self.members:
                raise RefusedError(errno.EPERM, "signal a process that it did not start")

    def _link_of(self, call: StoppedCall, position: int | None) -> str:
        descriptor = _WORKING_FOLDER if position is None else call.descriptor(position)
        try:
            return os.readlink(f"/proc/{call.thread}/{'cwd' if descriptor == _WORKING_FOLDER else f'fd/{descriptor}'}")
        except FileNotFoundError:
            raise OSError(errno.EBADF, "") from None

    def _start_of(self, call: StoppedCall, position: int | None) -> str:
        return self._overlay.as_seen(self._link_of(call, position))

    def _spare_real_file(self, call: StoppedCall, position: int | None) -> None:
        """A descriptor that is open for reading can still change a file's mode or times. That only seems to work."""
        if (path := self._link_of(call, position)).startswith("/") and not is_under(path, self._overlay.writable):
            call.answer(0)

    def _resolve(self, call: StoppedCall, process: int, given: str, folder: int | None, follows: bool) -> str:
        absolute = given if given.startswith("/") else f"{self._start_of(call, folder)}/{given}"
        return self._overlay.resolve(absolute, follows, process)

    def _redirect_paths(self, call: StoppedCall, process: int, places: list[PathArgument]) -> None:
        overlay, wanted = self._overlay, []
        for place in places:
            intent, follows = place.interpret(call.arguments)
            if intent is Intent.READ and not overlay.is_changed:
                return
            if not (given := call.read_path(place.path)):  # the call is on the descriptor itself
                return self._spare_real_file(call, place.folder) if intent is Intent.MODIFY else None
            wanted.append((place, intent, given, self._resolve(call, process, given, place.folder, follows)))
        if len({is_under(path, overlay.writable) for *_, path in wanted}) > 1:
            raise OSError(errno.EXDEV, "")
        for place, intent, given, path in wanted:
            is_mapped = intent is Intent.OVERWRITE and _has_mapped(process, overlay.root + path)
            real = overlay.translate(path, intent, is_mapped)
            # A script is told the path that it was started by.
            is_same = call.number == syscalls.EXECVE and os.path.realpath(given) == real and given.startswith("/")
            if real != given and not is_same:
                call.set_argument(place.path, os.fsencode(real + "/" * given.endswith("/")) + b"\0")
        return None

    def _redirect_address(self, call: StoppedCall, process: int) -> None:
        address, connects = call.read(1, call.descriptor(2)), call.number == syscalls.CONNECT
        (family,) = struct.unpack("H", address[:2].ljust(2, b"\0"))
        if family == socket.AF_UNIX and (given := os.fsdecode(address[2:].partition(b"\0")[0])):
            path = self._resolve(call, process, given, None, connects)
            real = self._overlay.translate(path, Intent.READ if connects else Intent.ADD)
            if self.is_sealed and connects and os.path.exists(real) and not is_under(real, [self._overlay.root]):
                raise RefusedError(errno.EACCES, f"connect to {path}")
            if real != path:
                if len(os.fsencode(real)) > _LONGEST_SOCKET_PATH:
                    raise RefusedError(errno.ENAMETOOLONG, f"make the socket {path}")
                call.set_argument(1, moved := address[:2] + os.fsencode(real) + b"\0")
                call.set_argument(2, len(moved))
        elif self.is_sealed and connects and family != socket.AF_UNSPEC and not self._serves(process, family, address):
            raise RefusedError(errno.EACCES, "connect to a server that it did not start")

    def _serves(self, process: int, family: int, address: bytes) -> bool:
        """Whether a member listens at a TCP address."""
        if {socket.AF_INET.value: address[4:8], socket.AF_INET6.value: address[8:24]}.get(family) not in _LOOPBACK:
            return False
        port, rows = f":{address[2:4].hex().upper()}", []
        for table in ("tcp", "tcp6"):
            with suppress(FileNotFoundError), open(f"/proc/{process}/net/{table}") as file:
                rows += [line.split() for line in file]
        return any(row[1].endswith(port) and row[3] == _LISTENING and row[9] in self._listeners for row in rows)


def _has_mapped(process: int, path: str) -> bool:
    if not os.path.exists(path):
        return False
    with open(f"/proc/{process}/maps", "rb") as maps:
        return b" " + os.fsencode(path) + b"\n" in maps.read()
