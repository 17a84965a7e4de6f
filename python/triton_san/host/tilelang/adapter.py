"""Takes the place of TileLang's adapter: runs a function's host code in Python, and launches its kernels."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from tilelang.jit.adapter.base import BaseKernelAdapter

from triton_san import settings
from triton_san.abi import Tool
from triton_san.compile import keys, pipeline
from triton_san.compile.options import CompileOptions
from triton_san.description import Description
from triton_san.frontends.tilelang.atomics import GRID_COUNTER
from triton_san.frontends.tilelang.barriers import Barriers
from triton_san.frontends.tilelang.context import Node, kind_of
from triton_san.frontends.tilelang.kernel import binding_of, bindings_in, translate
from triton_san.host.tilelang.coverage import define_functions
from triton_san.host.tilelang.signature import HostBuffer, Signature
from triton_san.host.tilelang.values import Values, formula_of
from triton_san.ir.core import Kernel, UnsupportedError, walk
from triton_san.launch import events
from triton_san.launch.arguments import Parameter
from triton_san.launch.execution import Executable, KernelSource
from triton_san.report.recorder import recorder
from triton_san.target import Target

Step = Callable[[Values], None]


def _digest(kernel: Kernel) -> str:
    """Of the translation, which holds all that TileLang's version, options and passes have to say."""
    numbers = {value: number for number, value in enumerate(kernel.parameters)}
    parts: list[object] = [kernel.name, kernel.functions, [value.type for value in kernel.parameters]]
    for op in walk(kernel.body):
        blocks = [block for region in op.regions for block in region]
        defined = op.results + [argument for block in blocks for argument in block.arguments]
        inputs = [numbers[value] for value in op.inputs]
        numbers.update({value: len(numbers) + offset for offset, value in enumerate(defined)})
        types = [(value.type, value.name) for value in defined]
        parts.append((op.name, inputs, list(op.named), op.attributes, op.stack, types, len(blocks)))
    return keys.digest(*parts)


class Adapter(BaseKernelAdapter):
    def __init__(self, function: Node, outputs: Any, artifact: Any, options: dict[Any, Any]) -> None:
        self.prim_func, self.artifact = function, artifact
        self._options = {getattr(key, "value", key): value for key, value in options.items()}
        define_functions(function)
        super().__init__(None, artifact.params, outputs)

    def _convert_torch_func(self) -> Callable[..., Any]:
        return self._call

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.artifact.kernel_source

    def get_host_source(self) -> str:
        return str(self.artifact.host_mod)

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.prim_func, self.result_idx)

    @cached_property
    def _body(self) -> Step:
        try:
            return self._step(self.prim_func.body)
        except Exception as error:  # the program may swallow it
            recorder.note_unchecked(f"{self._signature.name} did not compile: {' '.join(str(error).split())}")
            raise

    def _call(self, *arguments: Any) -> Any:
        values = self._signature.bind(arguments)
        events.tilelang_called.emit(self._signature.name, self.prim_func, self._options, self.artifact)
        self._body(values)
        outputs = [values[output.data] for output in self._signature.outputs]
        return outputs[0] if len(outputs) == 1 else outputs

    def _step(self, node: Node) -> Step:
        kind = kind_of(node)
        if binding_of(node):
            return self._launch(node)
        if kind in ("SeqStmt", "SBlockRealize"):
            buffers = [HostBuffer(buffer) for buffer in node.block.alloc_buffers] if kind != "SeqStmt" else []
            steps = [self._step(inner) for inner in (node.seq if kind == "SeqStmt" else [node.block.body])]

            def run_all(values: Values) -> None:
                values.update((buffer.data, buffer.allocate(values, "cuda")) for buffer in buffers)
                for step in steps:
                    step(values)

            return run_all
        if kind == "Bind":
            variable, formula = node.var, formula_of(node.value)
            return lambda values: values.update({variable: formula(values)})
        if kind == "IfThenElse":
            condition, yes = formula_of(node.condition), self._step(node.then_case)
            no = self._step(node.else_case) if node.else_case is not None else lambda values: None
            return lambda values: (yes if condition(values) else no)(values)
        if kind == "For":
            variable, first, count, body = (
                node.loop_var,
                *map(formula_of, (node.min, node.extent)),
                self._step(node.body),
            )

            def repeat(values: Values) -> None:
                for index in range(first(values), first(values) + count(values)):
                    body(values | {variable: index})

            return repeat
        if kind == "AssertStmt" or (kind == "Evaluate" and kind_of(node.value) == "tirx.assume"):
            claim = node.condition if kind == "AssertStmt" else node.value.args[0]
            holds = formula_of(claim)
            message = "".join(part.value for part in node.message_parts) if kind == "AssertStmt" else f"Assume: {claim}"

            def require(values: Values) -> None:
                if not holds(values):
                    raise RuntimeError(message)

            return require
        if kind == "AttrStmt":
            return self._step(node.body)
        if kind == "DeclBuffer" or (kind == "Evaluate" and kind_of(node.value) == "IntImm"):
            return lambda values: None
        raise UnsupportedError(f"TileLang's {kind} outside a T.Kernel")

    def _launch(self, node: Node) -> Step:
        name, options = self._signature.name, CompileOptions.of(settings.current())
        target = options.target(name, debug=True)
        is_fast = bool(self._options.get("tl.enable_fast_math"))
        target = replace(target, numerics=target.numerics._replace(fast_math=is_fast))
        lowered = [function.body for function in self.artifact.device_mod.functions.values()]
        barriers = Barriers(self.prim_func.body, lowered, not self._options.get("tl.disable_thread_storage_sync"))
        guards_tensors = not self._options.get("tl.disable_safe_memory_legalize")
        translated = partial(translate, name, node, barriers, Tool.TSAN in target.tool, guards_tensors)
        translation = translated()
        variables, key = translation.variables, keys.digest(_digest(translation.kernel), options.key(), is_fast)
        unused = [translation.kernel]

        def read_kernel() -> Kernel:
            return unused.pop() if unused else translated().kernel

        def build(variant: Target) -> tuple[bytes, Description]:
            return pipeline.build(name, key, read_kernel, variant)

        names = [variable if isinstance(variable, str) else str(variable.name) for variable in variables]
        parameters = [Parameter(one, "", operator.itemgetter(number)) for number, one in enumerate(names)]
        executable = Executable(
            build(target)[1], parameters, target, build, lambda _: {}, KernelSource(key, read_kernel)
        )
        bound = bindings_in(node)
        extents = [formula_of(bound[tag]) if (tag := f"blockIdx.{axis}") in bound else lambda _: 1 for axis in "xyz"]
        waits_for_grid = any(variable is GRID_COUNTER for variable in variables)

        def launch(values: Values) -> None:
            if waits_for_grid:
                values[GRID_COUNTER] = torch.zeros(1, dtype=torch.int64, device="cuda")
            x, y, z = (int(extent(values)) for extent in extents)
            executable.check_grid((x, y, z))
            executable.launch((x, y, z), [values[variable] for variable in variables])

        return launch
