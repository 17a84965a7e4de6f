"""Overrules those of Triton's switches that would keep a kernel from being checked."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from triton_san.patching import Patches

patches = Patches()


@cache
def _say_ignored(variable: str) -> None:
    print(f"triton-san: {variable} is ignored, so that kernels are compiled and checked", file=sys.stderr)


def _hold_off(knob: Any) -> Any:
    class HeldOff(type(knob)):  # type: ignore[misc]
        def __get__(self, instance: Any, owner: Any = None) -> bool:
            if super().__get__(instance, owner):
                _say_ignored(self.key)
            return False

    knob.__class__ = HeldOff
    return knob


patches.replace("triton.knobs:runtime_knobs.interpret", "compile kernels that would be interpreted")(_hold_off)
patches.replace("triton.knobs:compilation_knobs.store_binary_only", "keep a binary that is no GPU's")(_hold_off)


@patches.wrap("triton.runtime.interpreter:GridExecutor.__call__", "notice a program that calls the interpreter by name")
def _interpret(stock: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    from triton_san.report.recorder import recorder

    recorder.note_unchecked(f"{executor.fn.__name__} ran in Triton's interpreter")
    return stock(executor, *args, **kwargs)
