"""Processes of our own that stay up to answer one request after another."""

import atexit
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from triton_san import settings

_LEFT_OUT = ("LD_PRELOAD", settings.VARIABLE)


class Server:
    """A child process that answers on pipes until its input closes. In a session of its own, it outlives a Ctrl-C."""

    def __init__(self, command: list[str]) -> None:
        # A preloaded sanitizer would only slow it down.
        environment = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment, start_new_session=True
        )

    def ask(self, header: str, request: bytes) -> tuple[bool, bytes]:
        """Sends a line "HEADER BYTES" and the request, and reads "ok BYTES" or "error BYTES" and the answer.

        Raises ConnectionError if the process has ended.
        """
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        data = memoryview(f"{header} {len(request)}\n".encode() + request)
        try:
            while data:
                data = data[requests.write(data) :]
            status, size = answers.readline().split()
        except (BrokenPipeError, ValueError):
            raise ConnectionError(f"ended with status {self.process.wait()}") from None
        answer = b""
        while len(answer) < int(size) and (part := answers.read(int(size) - len(answer))):
            answer += part
        return status == b"ok" and len(answer) == int(size), answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class Servers:
    """As many servers of one command as threads have needed at once."""

    def __init__(self, command: Callable[[], list[str]]) -> None:
        self._command = command
        self._idle: list[Server] = []
        self._inherited: list[Server] = []
        os.register_at_fork(after_in_child=self._leave_to_parent)
        atexit.register(self._close_idle)

    def warm_up(self) -> None:
        """Starts one, unless one is idle."""
        if not self._idle:
            self._idle.append(Server(self._command()))

    @contextmanager
    def borrowed(self) -> Iterator[Server]:
        try:
            server = self._idle.pop()
        except IndexError:
            server = Server(self._command())
        if server.process.poll() is not None:
            server = Server(self._command())
        try:
            yield server
        except BaseException:
            server.close()  # it may be in the middle of an answer
            raise
        self._idle.append(server)

    def _leave_to_parent(self) -> None:
        self._inherited.extend(self._idle)
        self._idle.clear()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
