"""Follows each line of the model into the lines of the kernels that Inductor generates from it.

Inductor knows which nodes a kernel fuses, but not which node each line serves. So a node's stack trace is made current
while the node is lowered, again whenever its loop body runs, and is noted for each line written meanwhile. What was
noted goes into a comment above the kernel's call, and so through Inductor's caches. The kernels are not changed.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import torch

from triton_san.device.fakes import in_fake_mode
from triton_san.hooks.calls import Function
from triton_san.host.compiled import names
from triton_san.patching import Patches
from triton_san.report.finding import Frame

MARK = "# triton-san: "
_TRACE, _LINES = "_triton_san_trace", "_triton_san_lines"
_TRACE_LINE = re.compile(r'^\s*File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")  # what follows a graph break
_NOT_THE_MODEL = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")
_REASON = "lead a generated line back to the model's"

patches = Patches()
_current: ContextVar[str | None] = ContextVar("stack_trace", default=None)


def nodes_in(module: Any) -> Iterator[Any]:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def traces_in(module: Any) -> list[str | None]:
    return [node.meta.get("stack_trace") for node in nodes_in(module)]


def _places(trace: str | None) -> list[tuple[str, str, int]]:
    """The model's functions, files and lines, innermost first."""
    found = reversed(_TRACE_LINE.findall(trace or ""))
    return [
        (_RESUMED.sub(r"\1", function), file, int(line))
        for file, line, function in found
        if not file.startswith(_NOT_THE_MODEL)
    ]


def first_frame(module: Any) -> Frame | None:
    return next((Frame(*places[-1]) for places in map(_places, traces_in(module)) if places), None)


def line_key(line: str) -> int:
    """What follows the first comma may still change, and each line has a name or an address of its own before it."""
    return zlib.crc32(line.strip().partition(",")[0].encode())


def _under(trace: str | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    token = _current.set(trace or _current.get())
    try:
        return function(*args, **kwargs)
    finally:
        _current.reset(token)


def _trace_of(scheduled: Any) -> str | None:
    """A buffer is made when a later node needs it, so its loops know better."""
    node = getattr(scheduled, "node", None)
    return getattr(getattr(node, "data", None), _TRACE, None) or getattr(node, _TRACE, None)


def _keeping_traces(function: Any) -> Function:
    """A graph that is traced again keeps its nodes' stack traces only if it is interpreted."""
    from torch._higher_order_ops.utils import _maybe_run_with_interpreter

    return _maybe_run_with_interpreter(function)


@patches.wrap("torch._subclasses.functional_tensor:PythonFunctionalizeAPI.functionalize", _REASON)
def _functionalize(stock: Function, api: Any, function: Any) -> Any:
    return stock(api, _keeping_traces(function))


@patches.wrap("torch._higher_order_ops.flex_attention:create_fw_bw_graph", _REASON)
def _differentiate(stock: Function, score_mod: Any, *args: Any) -> Any:
    return score_mod, stock(in_fake_mode(_keeping_traces(score_mod)), *args)[1]


@patches.wrap("torch._inductor.graph:GraphLowering.run_node", _REASON)
@patches.wrap("torch._inductor.subgraph_lowering:PointwiseSubgraphLowering.run_node", _REASON)
@patches.wrap("torch._inductor.loop_body:InterpreterShim.run_node", _REASON)
def _run_node(stock: Function, interpreter: Any, node: Any) -> Any:
    return _under(node.meta.get(_TRACE) or node.meta.get("stack_trace"), stock, interpreter, node)


@patches.wrap("torch._inductor.ir:IRNode.__post_init__", _REASON)
def _remember(stock: Function, node: Any) -> None:
    stock(node)
    if trace := _current.get():
        vars(node)[_TRACE] = trace
        if "inner_fn" in vars(node):
            vars(node)["inner_fn"] = partial(_under, trace, node.inner_fn)


@patches.wrap("torch._inductor.loop_body:LightTracer.create_node", _REASON)
def _record_step(stock: Function, *args: Any, **kwargs: Any) -> Any:
    step = stock(*args, **kwargs)
    step.meta[_TRACE] = _current.get()
    return step


@patches.wrap("torch._inductor.scheduler:SchedulerNode.codegen", _REASON)
def _generate(stock: Function, scheduled: Any, *args: Any) -> Any:
    return _under(_trace_of(scheduled), stock, scheduled, *args)


@patches.wrap("torch._inductor.utils:IndentedBuffer.writeline", _REASON)
def _note_line(stock: Function, buffer: Any, line: Any) -> None:
    stock(buffer, line)
    if (trace := _current.get()) and isinstance(text := getattr(line, "line", line), str):
        from torch._inductor.virtualized import V

        if hasattr(V.kernel, "cse"):
            vars(V.kernel).setdefault(_LINES, {}).setdefault(line_key(text), trace)


def _write_comment(**facts: Any) -> None:
    from torch._inductor.virtualized import V

    traces = map(_trace_of, current.get_nodes() if (current := V.graph.scheduler.current_node) else [])
    facts["call"] = next(filter(None, map(_places, traces)), [])
    V.graph.wrapper_code.writeline(MARK + json.dumps(facts))


@patches.wrap("torch._inductor.codegen.triton:TritonKernel.call_kernel", _REASON)
@patches.wrap("torch._inductor.select_algorithm:TritonTemplateKernel.call_kernel", _REASON)
@patches.wrap("torch._inductor.codegen.triton_combo_kernel:ComboKernel.call_kernel", _REASON)
def _describe_call(stock: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    keys = defaultdict(list)
    for part in getattr(kernel, "sub_kernels", [kernel]):
        for key, trace in vars(part).get(_LINES, {}).items():
            keys[trace].append(key)
    parameters, buffers, *_ = kernel.args.python_argdefs()
    pairs = [(parameter.name, buffer) for parameter, buffer in zip(parameters, map(str, buffers), strict=False)]
    _write_comment(
        lines=[(places, found) for trace, found in keys.items() if (places := _places(trace))],
        names={parameter: name for parameter, buffer in pairs if (name := names.of_buffer(buffer))},
        inputs=[parameter for parameter, buffer in pairs if names.is_input(buffer)],
    )
    return stock(kernel, *args, **kwargs)


@patches.wrap("torch._inductor.ir:UserDefinedTritonKernel.codegen", _REASON)
def _describe_own_call(stock: Function, *args: Any) -> Any:
    _write_comment(is_own=True)
    return stock(*args)


def install() -> None:
    patches.apply()
