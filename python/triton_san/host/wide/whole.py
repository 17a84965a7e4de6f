"""`--wide`: the whole process is a wide run, which starts afresh with each test."""

import atexit
from dataclasses import dataclass

from triton_san.host.wide.session import WideRun
from triton_san.process import state
from triton_san.report import comparisons


@dataclass
class _Current:
    run: WideRun | None = None


_current = _Current()


def finish() -> None:
    run, _current.run = _current.run, None
    if run:
        comparisons.publish(run.finish().entries)


def restart() -> None:
    finish()
    _current.run = WideRun()


def fail(error: BaseException) -> None:
    if _current.run:
        _current.run.fail(error)


def install() -> None:
    restart()
    state.test_began.listen(restart)
    atexit.register(finish)
