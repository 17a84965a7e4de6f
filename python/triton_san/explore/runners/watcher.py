"""Watches a test's launches: what they reach, how large they are, and whose they are."""

from __future__ import annotations

import ast
import inspect
import linecache
import math
import sys
import textwrap
import tokenize
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch

from triton_san.explore.engine.profile import BYTES, GRID, SPAN, LaunchProfile, Measure
from triton_san.explore.runners.scope import literal_value
from triton_san.explore.runners.source import callee_name
from triton_san.hooks.arguments import tensors_in
from triton_san.launch import coverage
from triton_san.report.recorder import autotune_config

if TYPE_CHECKING:
    from triton_san.launch.events import Launch, Proceed
    from triton_san.launch.execution import Executable

_MACHINERY = {"triton", "triton_san", "torch", "tilelang", "contextlib", "functools"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _body_of(test: CodeType) -> Iterator[CodeType]:
    """A script's functions are its helpers or under test, like those of a test's file."""
    if test.co_name != "<module>":
        return _nested(test)
    unnamed = (one for one in test.co_consts if isinstance(one, CodeType) and one.co_name.startswith("<"))
    return chain([test], *map(_nested, unnamed))


def _compared_floats(file: str, line: int) -> Iterator[float]:
    """The literals that a kernel's function compares with, or clamps to."""
    with suppress(OSError, SyntaxError, IndexError, tokenize.TokenError):
        lines = inspect.getblock(linecache.getlines(file)[line - 1 :])
        for node in ast.walk(ast.parse(textwrap.dedent("".join(lines)))):
            is_clamp = isinstance(node, ast.Call) and callee_name(node) in ("minimum", "maximum", "clamp")
            for operand in ast.iter_child_nodes(node) if is_clamp or isinstance(node, ast.Compare) else ():
                if type(value := literal_value(operand)) in (int, float):
                    yield float(value)


def _is_machinery(frame: FrameType) -> bool:
    """Whether a frame only passes a launch on, as a library's own tuner or launcher does."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _MACHINERY:
        return True
    jit = sys.modules.get("triton.runtime.jit")
    return bool(jit and frame.f_code.co_varnames[:1] == ("self",)) and isinstance(
        frame.f_locals.get("self"), getattr(jit, "KernelInterface", ())
    )


def _tensors_given(frame: FrameType) -> Iterator[torch.Tensor]:
    arguments = inspect.getargvalues(frame)
    return tensors_in(arguments.locals.get(str(name)) for name in (*arguments.args, *arguments[1:3]))


def takes_tensors(frame: FrameType) -> bool:
    return any(True for _ in _tensors_given(frame))


class Watcher:
    """An interposer that profiles launches.

    The test's own code is its function, and the helpers in its file that build the tensors. The rest is under test.
    """

    def __init__(self, test: CodeType) -> None:
        self.reach = LaunchProfile()
        self.test_lines: dict[CodeType, set[int]] = {}  # those of the test's own code that led to a launch
        self.under_test: set[CodeType] = set()
        self.own_kernels: set[str] = set()  # whose latest launch the test's body made itself
        self.held_bytes = 0  # by the live tensors of the code under test
        self.is_in_compiled_call = False  # its frames are Dynamo's, and say nothing of whose a launch is
        self._test, self._body = test, set(_body_of(test))
        self._seen: set[Executable] = set()
        self._storages: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()

    def _callers(self) -> list[FrameType]:
        """Innermost first, as far as the test's function."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if not _is_machinery(frame):
                frames.append(frame)
            frame = None if frame.f_code is self._test else frame.f_back
        return frames

    def is_tests_own(self, kernel: str) -> bool:
        """Whether the test's body is making the current launch itself."""
        callers = self._callers()
        if callers and self._is_body(callers[0].f_code) and not self.is_in_compiled_call:
            self.own_kernels.add(kernel)
            return True
        self.own_kernels.discard(kernel)
        self.reach.lines.update((frame.f_code.co_filename, frame.f_lineno) for frame in callers)
        while len(callers) > 1 and self._is_tests_code(callers[-1]):
            frame = callers.pop()
            self.test_lines.setdefault(frame.f_code, set()).add(frame.f_lineno)
        with torch._C.DisableTorchFunction():
            for frame in (frame for frame in callers if frame.f_code not in self.under_test):
                self.reach.extents.update(extent for tensor in _tensors_given(frame) for extent in tensor.shape)
        self.under_test.update(frame.f_code for frame in callers)
        return False

    def _is_body(self, code: CodeType) -> bool:
        """A script's `main`, which takes nothing, is as much its body as its top level is."""
        is_scripts = self._test.co_name == "<module>" and code.co_filename == self._test.co_filename
        return code in self._body or (is_scripts and not code.co_argcount + code.co_kwonlyargcount)

    def _is_tests_code(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code is self._test or code in self.test_lines:
            return True
        is_helper = code.co_filename == self._test.co_filename and code not in self._body
        return is_helper and code not in self.under_test and not takes_tensors(frame)

    def _note_kernel(self, launch: Launch) -> None:
        executable, name, reach = launch.executable, launch.executable.description.name, self.reach
        self._seen.add(executable)
        constants = executable.constants(launch.arguments)
        reach.constants.update(constants.items())
        reach.specialisations.add((executable.label, *constants.items()))
        reach.floats.update(one for one in launch.arguments if type(one) is float)
        for function in executable.description.functions:
            reach.floats.update(_compared_floats(function.file, function.line))
        largest = reach.tiles.get(name, (1, 0))
        for site in executable.description.sites:
            reach.blocks.update(site.shape)
            largest = max(largest, (math.prod(site.shape), sum(extent > 1 for extent in site.shape)))
        reach.tiles[name] = largest

    def hold(self, value: Any, place: Hashable) -> None:
        """Counts a tensor of the code under test against the card's memory, whether or not a kernel is given it."""

        with torch._C.DisableTorchFunction():
            if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value):
                self._storages.setdefault(value.untyped_storage(), place)

    def _measure(self, launch: Launch) -> dict[Measure, int]:

        kernel = launch.executable.description.name
        measures: Counter[Measure] = Counter({(GRID, kernel, axis): size for axis, size in enumerate(launch.grid)})
        with torch._C.DisableTorchFunction():
            for parameter, tensor in zip(launch.executable.packer.tensors, launch.tensors(), strict=True):
                if tensor is not None and tensor.numel():
                    self.reach.extents.update(tensor.shape)
                    steps = zip(tensor.shape, tensor.stride(), strict=True)
                    measures[SPAN, kernel, parameter.name] = 1 + sum((size - 1) * stride for size, stride in steps)
                    self._storages.setdefault(tensor.untyped_storage(), (kernel, parameter.name))
            for storage, first_use in list(self._storages.items()):
                measures[BYTES, kernel, first_use] += storage.nbytes()
        self.held_bytes = sum(size for measure, size in measures.items() if measure[0] == BYTES)
        return measures

    def note(self, launch: Launch, is_moot: bool = False) -> bool:
        """Adds a launch to the profile. Returns False, and adds nothing, if the test's body made it itself."""
        if self.is_tests_own(launch.executable.description.name):
            return False
        reach = self.reach
        reach.launches += 1
        reach.is_tuned |= autotune_config.get() is not None
        if launch.executable not in self._seen:
            self._note_kernel(launch)
        for measure, size in self._measure(launch).items():
            if size > reach.measures.get(measure, 0):
                reach.measures[measure] = size
                if is_moot:
                    reach.moot.add(measure)
        return True

    @contextmanager
    def covering(self) -> Iterator[None]:
        with coverage.watching() as reached:
            try:
                yield
            finally:
                self.reach.lines.update(reached.lines, reached.false_masks)

    def __call__(self, launch: Launch, proceed: Proceed) -> None:
        self.note(launch)
        proceed(launch)
