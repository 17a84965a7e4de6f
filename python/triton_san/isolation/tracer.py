"""The tracer process. It follows one process and all that it starts, and ends with the last of them.

A process enters and leaves a sandbox by calling `access` on a path that starts with `REQUEST`. If the tracer dies, the
kernel fails every call that it would have stopped at, so nothing can be changed.
"""

import os
import signal
import sys
from contextlib import suppress

from triton_san.isolation import ptrace, syscalls
from triton_san.isolation.layer import Layer

REQUEST = "/.triton-san-sandbox"  # alone it means "leave", and before a folder "enter"

_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Tracer:
    def __init__(self, root: int) -> None:
        self._process_of: dict[int, int] = {}  # by thread
        self._layers: dict[int, Layer | None] = {root: None}  # by process
        self._rewritten: dict[int, list[int]] = {}  # the original arguments of each thread's call

    def _meet(self, thread: int) -> int:
        """The thread's process. A new process joins its parent's sandbox."""
        if thread not in self._process_of:
            process = self._process_of[thread] = ptrace.status_field(thread, "Tgid")
            if process not in self._layers:
                self._join(process, self._layers.get(ptrace.status_field(thread, "PPid")))
        return self._process_of[thread]

    def _join(self, process: int, layer: Layer | None) -> None:
        self._layers[process] = layer
        if layer:
            layer.members.add(process)

    def _forget(self, thread: int) -> None:
        self._process_of.pop(thread, None)
        self._rewritten.pop(thread, None)
        if layer := self._layers.pop(thread, None):
            layer.members.discard(thread)
            for member in layer.members if layer.is_sealed and layer.owner == thread else ():
                with suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL)

    def _see_call(self, call: ptrace.StoppedCall, process: int) -> None:
        layer = self._layers[process]
        if call.number == syscalls.ACCESS and (path := call.read_path(0)).startswith(REQUEST):
            folder = path.removeprefix(REQUEST)
            self._join(process, Layer(folder, process, layer) if folder else layer and layer.outer)
            call.answer(0)
        elif layer:
            layer.handle(call, process)

    def _see_stop(self, thread: int, status: int) -> None:
        process, number, event = self._meet(thread), os.WSTOPSIG(status), status >> 16
        resume, passed_on = ptrace.CONTINUE, 0
        if event == ptrace.SECCOMP_EVENT:
            self._see_call(call := ptrace.StoppedCall(thread), process)
            if call.is_rewritten:
                self._rewritten[thread], resume = call.arguments, ptrace.UNTIL_CALL_ENDS
        elif number == ptrace.CALL_ENDED:
            ptrace.StoppedCall(thread).restore_arguments(self._rewritten.pop(thread))
        elif event in ptrace.FORK_EVENTS:
            with suppress(FileNotFoundError, ProcessLookupError):  # it has ended already
                self._meet(ptrace.started_by(thread))
        elif event == ptrace.STOP_EVENT and number in _STOPS:
            resume = ptrace.LISTEN
        elif not event:
            passed_on = number
        ptrace.request(resume, thread, passed_on)

    def run(self) -> None:
        with suppress(ChildProcessError):
            while True:
                thread, status = os.waitpid(-1, ptrace.ALL_THREADS)
                if not os.WIFSTOPPED(status):
                    self._forget(thread)
                    continue
                try:
                    self._see_stop(thread, status)
                except (OSError, OverflowError):  # mostly it was killed meanwhile; if not, its call must not go on
                    with suppress(ProcessLookupError):
                        os.kill(thread, signal.SIGKILL)


def main() -> None:
    """Prints its id, waits for a line that says it may attach, and prints an empty line or else what went wrong."""
    root = int(sys.argv[-1])
    if os.fork():  # the program must not find us among its children
        os._exit(0)
    os.write(1, b"%d\n" % os.getpid())
    os.read(0, 1)
    try:
        ptrace.seize(root)
    except OSError as error:
        os.write(1, f"{error.strerror}\n".encode())
    else:
        os.write(1, b"\n")
        Tracer(root).run()
