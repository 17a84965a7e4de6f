"""The launcher that Triton makes for each compiled kernel."""

import operator
import sys
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from triton.runtime.jit import JITFunction

from triton_san import settings
from triton_san.compile import pipeline
from triton_san.compile.options import CompileOptions
from triton_san.description import Description
from triton_san.frontends.triton.markers import MARKER_PREFIX
from triton_san.frontends.triton.normalize import read_kernel
from triton_san.launch import conditions, events
from triton_san.launch.arguments import flatten
from triton_san.launch.execution import CompiledByTriton, Executable, KernelSource
from triton_san.launch.refusals import error_for, refusal_of
from triton_san.report.recorder import recorder
from triton_san.target import PLAIN, Target

_LONGEST_CONSTANT = 40
# Those of the one caller that has chosen the kernel for these very arguments
_JIT_GLOBALS = vars(sys.modules[JITFunction.__module__])


def _show_constant(value: Any) -> str:
    text = getattr(value, "__name__", None) or str(getattr(value, "value", value))
    return text if len(text) <= _LONGEST_CONSTANT else text[: _LONGEST_CONSTANT - 3] + "..."


def _constants(source: Any, arguments: Sequence[Any]) -> dict[str, str]:
    pairs = zip(getattr(getattr(source, "fn", None), "params", ()), arguments, strict=False)
    return {parameter.name: _show_constant(value) for parameter, value in pairs if parameter.is_constexpr}


def _build(metadata: Any, plain: tuple[bytes, Description], target: Target) -> tuple[bytes, Description]:
    """Compiles a variant. Triton has compiled the plain kernel itself."""
    if target.variant == PLAIN:
        return plain
    return pipeline.build(metadata.name, metadata.hash, lambda: read_kernel(metadata.generic_ttir), target)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata
        self._executable: Executable | None = None
        self._conditions: list[events.Condition] = []
        if excess := refusal_of(source, metadata):
            events.kernel_refused.emit(source, metadata, excess)
            raise error_for(metadata.name, excess)

    def _prepare(self, code: bytes) -> Executable:
        description = Description.from_json(self.metadata.description)
        self._executable = Executable(
            description,
            flatten(self.source, len(description.parameters)),
            CompileOptions.of(settings.current()).triton_target(
                description.name, self.metadata.name, self.metadata._asdict()
            ),
            partial(_build, self.metadata, (code, description)),
            partial(_constants, self.source),
            KernelSource(
                self.metadata.hash,
                partial(read_kernel, self.metadata.generic_ttir),
                CompiledByTriton(self.source, self.metadata),
            ),
            conditions.residents_of(self.metadata),
        )
        if MARKER_PREFIX in self.metadata.generic_ttir:
            from triton_san.launch.tape.tracing import watch_markers

            watch_markers(self._executable, self.metadata.generic_ttir)
        events.kernel_prepared.emit(self._executable, self.source, self.metadata, self._conditions)
        self._conditions += conditions.conditions_of(self.metadata)
        return self._executable

    @cached_property
    def _fewest_arguments(self) -> int:
        """Constants that end the list may be left out, as no launcher reads them."""
        signature = self.source.signature
        names = self.source.fn.arg_names if hasattr(self.source, "fn") else signature
        return max((i for i, name in enumerate(names, 1) if signature.get(name, "constexpr") != "constexpr"), default=0)

    def _check_direct_launch(self, executable: Executable, arguments: Sequence[Any]) -> None:
        name = executable.description.name
        if len(arguments) < self._fewest_arguments:
            raise TypeError(
                f"the compiled kernel `{name}` takes {self._fewest_arguments} arguments, its constexprs among them, "
                f"and was given {len(arguments)}"
            )
        events.launched_directly.emit(executable, self.source, arguments)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        code: bytes,
        packed: Any,
        launch_metadata: Any,
        on_enter: Any,
        on_exit: Any,
        *arguments: Any,
    ) -> None:
        executable = self._executable or self._prepare(code)
        grid = operator.index(x), operator.index(y), operator.index(z)
        if self.metadata.name != executable.description.name:
            recorder.kernel_reprs[executable.description.name] = self.metadata.name
        for listener in events.launch_asked.listeners:
            listener(events.Launch(executable, grid, arguments, stream))
        executable.check_grid(grid)
        for condition in self._conditions:
            condition(grid, stream)
        if sys._getframe(1).f_globals is not _JIT_GLOBALS:
            self._check_direct_launch(executable, arguments)
        if getattr(on_enter, "calls", on_enter):  # a chain of hooks, which is mostly empty, or one hook
            on_enter(launch_metadata)
        executable.launch(grid, arguments, stream)
        if getattr(on_exit, "calls", on_exit):
            on_exit(launch_metadata)
