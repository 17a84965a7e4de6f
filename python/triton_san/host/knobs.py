"""Overrules those of Triton's switches that would keep a kernel from being checked."""

import sys
from functools import cache
from typing import Any

from triton_san.host.imports import after_import


@cache
def _say_ignored(variable: str) -> None:
    print(f"triton-san: {variable} is ignored, so that kernels are compiled and checked", file=sys.stderr)


def _hold_off(group: Any, name: str) -> None:
    stock = vars(type(group))[name]

    class HeldOff(type(stock)):  # type: ignore[misc]
        def __get__(self, instance: Any, owner: Any = None) -> bool:
            if super().__get__(instance, owner):
                _say_ignored(self.key)
            return False

    stock.__class__ = HeldOff


def _overrule() -> None:
    knobs = sys.modules["triton.knobs"]
    _hold_off(knobs.runtime, "interpret")
    _hold_off(knobs.compilation, "store_binary_only")  # it knows only the binaries of GPUs


def _watch_interpreter() -> None:
    """A program may still call the interpreter by name."""
    executor = sys.modules["triton.runtime.interpreter"].GridExecutor
    stock = executor.__call__

    def interpret(self: Any, *args: Any, **kwargs: Any) -> Any:
        from triton_san.report.recorder import recorder

        recorder.note_unchecked(f"{self.fn.__name__} ran in Triton's interpreter")
        return stock(self, *args, **kwargs)

    executor.__call__ = interpret


def install() -> None:
    after_import("triton.knobs", _overrule)
    after_import("triton.runtime.interpreter", _watch_interpreter)
