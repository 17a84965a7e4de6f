"""Watches a test's own calls into torch, as it runs as written."""

from __future__ import annotations

import inspect
from types import CodeType, FrameType
from typing import Any

import torch

from triton_san.explore.engine.parameters import snapshot
from triton_san.explore.engine.profile import WrittenHabits
from triton_san.explore.inputs.draws import FILLERS, FLOAT_DRAWS, INTEGER_DRAWS, calling_frame
from triton_san.explore.inputs.gradients import BACKWARD_CALLS
from triton_san.explore.inputs.tables import intercept_randint
from triton_san.explore.runners.watcher import takes_tensors
from triton_san.hooks.arguments import Args, Kwargs, tensors_in
from triton_san.hooks.calls import Function, Rule

_MAKERS = FILLERS | FLOAT_DRAWS | INTEGER_DRAWS
_MOST_SHAPES = 256


class HabitWatcher:
    def __init__(self, test: CodeType) -> None:
        self.habits, self._test = WrittenHabits(), test
        self._has_entered = False
        intercept_randint(test.co_filename, self._note_integer)

    def _note_integer(self, drawn: int, lowest: int, highest: int) -> int:
        self.habits.draws_integers = True
        return drawn

    def _note_arguments(self, frame: FrameType | None) -> None:
        """However a framework passes them, they are in the test's frame."""
        while frame and frame.f_code is not self._test:
            frame = frame.f_back
        if not frame:
            return
        self._has_entered = True
        found = inspect.getargvalues(frame)
        for name in (name for name in (*found.args, found.keywords) if name in found.locals):
            self.habits.arguments[name] = snapshot(name, found.locals[name])
            self.habits.given_extents[name] = {size for one in tensors_in([found.locals[name]]) for size in one.shape}

    def see_call(self, rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
        habits = self.habits
        habits.calls += 1
        habits.differentiates |= function in BACKWARD_CALLS
        if not self._has_entered:
            self._note_arguments(calling_frame())
        result = rule(function, args, kwargs)
        if function in _MAKERS and isinstance(result, torch.Tensor):
            habits.draws_integers |= function in INTEGER_DRAWS
            if function in FLOAT_DRAWS and not habits.float_type:
                habits.float_type = str(result.dtype)
            # What a function makes of other tensors is a result or a workspace, and no input.
            if len(habits.shapes) < _MOST_SHAPES and (
                calling_frame().f_code is self._test or not takes_tensors(calling_frame())
            ):
                habits.shapes.add(tuple(result.shape))
        return result
