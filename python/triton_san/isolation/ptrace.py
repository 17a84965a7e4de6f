"""The parts of ptrace that the tracer uses."""

import ctypes
import os
from contextlib import suppress

CONTINUE, UNTIL_CALL_ENDS, LISTEN = 7, 24, 0x4208
FORK_EVENTS, EXEC_EVENT, SECCOMP_EVENT, STOP_EVENT = (1, 2, 3), 4, 7, 128
CALL_ENDED = 0x85  # in place of a signal's number
ALL_THREADS = 0x40000000  # for `waitpid`

_GET_REGISTERS, _SET_REGISTERS, _GET_EVENT_MESSAGE, _SEIZE = 12, 13, 0x4201, 0x4206
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80  # mark the ends of calls; tell of fork, vfork, clone, exec and seccomp
# Indices into the kernel's user_regs_struct
_ARGUMENTS, _RESULT, _NUMBER, _STACK, _COUNT = (14, 13, 12, 7, 9, 8), 10, 15, 19, 27
_RED_ZONE = 128
_LONGEST_PATH = 4096

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def request(what: int, thread: int, data: int = 0) -> None:
    if _ptrace(what, thread, 0, data) == -1:
        raise OSError(ctypes.get_errno(), f"ptrace: {os.strerror(ctypes.get_errno())}")


def status_field(thread: int, name: str) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(f"{name}:".encode()))


def seize(process: int) -> None:
    """Starts to trace every thread of a process, and whatever they start."""
    seized: set[str] = set()
    while threads := set(os.listdir(f"/proc/{process}/task")) - seized:
        seized |= threads
        for thread in map(int, threads):
            with suppress(ProcessLookupError, FileNotFoundError):  # it has ended
                if status_field(thread, "TracerPid") != os.getpid():
                    request(_SEIZE, thread, _OPTIONS)


def started_by(thread: int) -> int:
    """The thread or process that a thread which stands at a fork event has started."""
    started = ctypes.c_ulong()
    request(_GET_EVENT_MESSAGE, thread, ctypes.addressof(started))
    return started.value


class StoppedCall:
    """The system call at which a thread has stopped."""

    def __init__(self, thread: int) -> None:
        self.thread, self._registers = thread, (ctypes.c_int64 * _COUNT)()
        request(_GET_REGISTERS, thread, ctypes.addressof(self._registers))
        self.number = self._registers[_NUMBER]
        self.arguments = [self._registers[index] for index in _ARGUMENTS]  # as the program gave them
        self.is_rewritten = False
        self._free_stack = self._registers[_STACK] - _RED_ZONE

    def descriptor(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def read(self, position: int, size: int) -> bytes:
        """What an argument points to, or as much of that as is mapped."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, self.arguments[position])

    def read_path(self, position: int) -> str:
        return os.fsdecode(self.read(position, _LONGEST_PATH).partition(b"\0")[0]) if self.arguments[position] else ""

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def set_argument(self, position: int, value: int | bytes) -> None:
        """Bytes go on the thread's stack, and the argument points to them."""
        if isinstance(value, bytes):
            self._free_stack = (self._free_stack - len(value)) & -16
            self.write(self._free_stack, value)
        self._registers[_ARGUMENTS[position]] = self._free_stack if isinstance(value, bytes) else value
        self.is_rewritten = True
        self._store()

    def answer(self, result: int) -> None:
        """Skips the call. A negative result is an errno."""
        self._registers[_NUMBER], self._registers[_RESULT] = -1, result
        self._store()

    def restore_arguments(self, arguments: list[int]) -> None:
        """Puts back the registers that the program expects a call to keep."""
        for index, value in zip(_ARGUMENTS, arguments, strict=True):
            self._registers[index] = value
        self._store()

    def _store(self) -> None:
        request(_SET_REGISTERS, self.thread, ctypes.addressof(self._registers))
