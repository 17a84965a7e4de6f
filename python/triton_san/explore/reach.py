"""Watches a test's launches: what they reach, how large they are, and whose they are."""

from __future__ import annotations

import inspect
import math
import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from triton_san.launch import coverage
from triton_san.report.recorder import autotune_config

if TYPE_CHECKING:
    from triton_san.launch.events import Launch, Proceed
    from triton_san.launch.execution import Executable

# A measure is (SPAN, kernel, argument), (GRID, kernel, axis), or (BYTES, kernel, the first use of a live storage).
Measure = tuple[str, str, Hashable]
SPAN, GRID, BYTES = "span", "grid", "bytes"

_MACHINERY = {"triton", "triton_san", "torch", "tilelang", "contextlib", "functools"}


@dataclass
class Reach:
    """Of the launches that the code under test made."""

    launches: int = 0
    lines: set[Hashable] = field(default_factory=set)  # of kernels and of their callers, and masks that were false
    specialisations: set[Hashable] = field(default_factory=set)
    constants: set[tuple[str, str]] = field(default_factory=set)  # the names and values that were compiled in
    blocks: set[int] = field(default_factory=set)  # the extents of tiles
    tiles: dict[str, tuple[int, int]] = field(default_factory=dict)  # each kernel's largest: elements, and long axes
    measures: dict[Measure, int] = field(default_factory=dict)
    moot: set[Measure] = field(default_factory=set)  # reached only by a launch that a GPU refuses, or after one
    is_tuned: bool = False

    @property
    def kernels(self) -> int:
        return len(self.tiles)

    @property
    def peak_bytes(self) -> int:
        held: Counter[str] = Counter()
        for (what, kernel, _), size in self.measures.items():
            held[kernel] += size * (what == BYTES)
        return max(held.values(), default=0)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def place_under_test(code: Collection[CodeType]) -> tuple[str, int] | None:
    """The innermost line of this code through which the caller was reached."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next(((frame.f_code.co_name, line) for frame, line in frames if frame.f_code in code), None)


def _is_machinery(frame: FrameType) -> bool:
    """Libraries have tuners and launchers of their own."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _MACHINERY:
        return True
    jit = sys.modules.get("triton.runtime.jit")
    return bool(jit and frame.f_code.co_varnames[:1] == ("self",)) and isinstance(
        frame.f_locals.get("self"), getattr(jit, "KernelInterface", ())
    )


def _takes_tensors(frame: FrameType) -> bool:
    import torch

    def holds_one(value: Any) -> bool:
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
        return isinstance(value, torch.Tensor) or any(isinstance(one, torch.Tensor) for one in inner)

    arguments = inspect.getargvalues(frame)
    return any(holds_one(arguments.locals.get(str(name))) for name in (*arguments.args, *arguments[1:3]))


class Watcher:
    """An interposer. The test's own code is its function, and the helpers in its file that build the tensors."""

    def __init__(self, test: CodeType) -> None:
        self.reach = Reach()
        self.test_lines: dict[CodeType, set[int]] = {}  # those of the test's own code that led to a launch
        self.under_test: set[CodeType] = set()
        self.own_kernels: set[str] = set()  # whose latest launch the test's body made itself
        self.held_bytes = 0  # by the live tensors of the code under test
        self._test, self._body = test, set(_nested(test))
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
        """Call this from within a launch."""
        callers = self._callers()
        if callers and callers[0].f_code in self._body:
            self.own_kernels.add(kernel)
            return True
        self.own_kernels.discard(kernel)
        self.reach.lines.update((frame.f_code.co_filename, frame.f_lineno) for frame in callers)
        while len(callers) > 1 and self._is_tests_code(callers[-1]):
            frame = callers.pop()
            self.test_lines.setdefault(frame.f_code, set()).add(frame.f_lineno)
        self.under_test.update(frame.f_code for frame in callers)
        return False

    def _is_tests_code(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code is self._test or code in self.test_lines:
            return True
        is_helper = code.co_filename == self._test.co_filename and code not in self._body
        return is_helper and code not in self.under_test and not _takes_tensors(frame)

    def _note_kernel(self, launch: Launch) -> None:
        executable, name, reach = launch.executable, launch.executable.description.name, self.reach
        self._seen.add(executable)
        constants = executable.constants(launch.arguments)
        reach.constants.update(constants.items())
        reach.specialisations.add((executable.label, *constants.items()))
        largest = reach.tiles.get(name, (1, 0))
        for site in executable.description.sites:
            reach.blocks.update(site.shape)
            largest = max(largest, (math.prod(site.shape), sum(extent > 1 for extent in site.shape)))
        reach.tiles[name] = largest

    def hold(self, value: Any, place: Hashable) -> None:
        """Counts a tensor of the code under test against the card's memory, whether or not a kernel is given it."""
        import torch

        with torch._C.DisableTorchFunction():
            if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value):
                self._storages.setdefault(value.untyped_storage(), place)

    def _measure(self, launch: Launch) -> dict[Measure, int]:
        import torch

        from triton_san.launch.arguments import as_tensor

        kernel = launch.executable.description.name
        measures: Counter[Measure] = Counter({(GRID, kernel, axis): size for axis, size in enumerate(launch.grid)})
        with torch._C.DisableTorchFunction():
            for parameter in launch.executable.packer.tensors:
                if (tensor := as_tensor(parameter.get(launch.arguments))) is not None and tensor.numel():
                    steps = zip(tensor.shape, tensor.stride(), strict=True)
                    measures[SPAN, kernel, parameter.name] = 1 + sum((size - 1) * stride for size, stride in steps)
                    self._storages.setdefault(tensor.untyped_storage(), (kernel, parameter.name))
            for storage, first_use in list(self._storages.items()):
                measures[BYTES, kernel, first_use] += storage.nbytes()
        self.held_bytes = sum(size for measure, size in measures.items() if measure[0] == BYTES)
        return measures

    def note(self, launch: Launch, is_moot: bool = False) -> bool:
        """False for a launch that the test's body made itself."""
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
