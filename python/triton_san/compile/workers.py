"""Runs the lowering of kernels that compile side by side in other Python processes, since it holds the GIL."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from triton_san.compile.servers import Servers
from triton_san.patching import collector

T = TypeVar("T")

_CALLS_BEFORE_STARTING = 6  # they take about as long as a worker's imports, and many processes compile no more
_START = f"import sys; sys.path[0] = sys.argv[1]; from {__name__} import serve; serve()"

_workers = Servers(lambda: [sys.executable, "-c", _START, str(Path(__file__).parents[2])])
_has_company: ContextVar[bool] = ContextVar("has_company", default=False)
_calls = count()


@contextmanager
def beside_others(has_company: bool) -> Iterator[None]:
    """A block in which this thread compiles. If others do too, `call` may use a worker."""
    token = _has_company.set(has_company)
    try:
        yield
    finally:
        _has_company.reset(token)


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function that has no effects, in a worker if that frees the GIL for another compile.

    What fails there is done again here, so that it raises with its own traceback.
    """
    if _has_company.get() and next(_calls) >= _CALLS_BEFORE_STARTING:
        with suppress(OSError), _workers.borrowed() as worker:
            has_returned, answer = worker.ask("call", pickle.dumps((function, arguments)))
            if has_returned:
                return pickle.loads(answer)
    return function(*arguments)


def serve() -> None:
    """Answers pickled calls from standard input until it closes. This is a worker's main function."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    for number, header in enumerate(requests):
        with collector.paused():
            try:
                function, arguments = pickle.loads(requests.read(int(header.split()[1])))
                status, answer = b"ok", pickle.dumps(function(*arguments))
            except Exception:
                status, answer = b"error", b""
            answers.write(b"%s %d\n%s" % (status, len(answer), answer))
            answers.flush()
        if not number:
            collector.skip_existing_objects()
