"""Lowers a whole kernel."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from llvmlite import ir

from triton_san.abi import EXPORTS_SYMBOL
from triton_san.analysis import analyse
from triton_san.description import Description, TaintSource
from triton_san.lowering import llvm
from triton_san.lowering.accessors import add_accessors
from triton_san.lowering.control import lower_region
from triton_san.lowering.function import Function
from triton_san.lowering.llvm import Buffer
from triton_san.lowering.registry import EXPANSIONS
from triton_san.lowering.target import Target
from triton_san.lowering.variables import mark_variables
from triton_san.ttir.ir import Kernel, walk
from triton_san.ttir.rewrite import rewrite

_FAMILIES = (
    *("integers", "floats", "functions", "ptx", "memory", "reductions", "dot", "tiles"),
    *("loops", "grid", "claims", "printing"),
)
for _family in _FAMILIES:
    import_module(f"{__package__}.{_family}")  # registers its rules


_FRAMES_AN_OPERATION = 4
_recursion_limit = threading.Lock()


@contextmanager
def _room_to_recurse(kernel: Kernel) -> Iterator[None]:
    """Addresses are taken apart recursively, and an unrolled loop can make a very long one."""
    with _recursion_limit:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_AN_OPERATION * sum(1 for _ in walk(kernel.body)))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def lower(kernel: Kernel, target: Target) -> tuple[str, Description]:
    """Returns LLVM IR and its description. The kernel is changed on the way."""
    if target.variables:
        mark_variables(kernel)
    analysis = analyse(kernel, target.checks, target.unwritten)
    rewrite(kernel.body, dict.fromkeys(EXPANSIONS, lambda builder, op: EXPANSIONS[op.name](builder, op, target)))

    module = ir.Module(context=ir.Context())
    function = Function(module, kernel, analysis.wraps, target)
    for index, parameter in enumerate(kernel.parameters):
        function.define(parameter, Buffer(function.builder.offset(function.arguments, llvm.I64, index)))
    with _room_to_recurse(kernel):
        lower_region(function, kernel.body, lambda _: function.builder.ret_void())
    sources = [
        TaintSource(source.cause, function.add_site(source.stack), sorted(source.origins))
        for source in analysis.sources
    ]
    accessors = add_accessors(function) if target.instrument_all else {}

    entries = [function.llvm, *accessors.values()]
    exports = ir.GlobalVariable(module, ir.ArrayType(llvm.POINTER, len(entries)), EXPORTS_SYMBOL)
    exports.initializer = llvm.Literal(
        exports.value_type, f"[{', '.join(f'ptr {entry.get_reference()}' for entry in entries)}]"
    )
    description = Description(
        name=kernel.name,
        parameters=[parameter.type.element for parameter in kernel.parameters],
        uses=list(map(int, analysis.uses)),
        sites=function.sites,
        sources=sources,
        traces=function.traces,
        imports=list(function.imports),
        accessors=list(accessors),
        arena_bytes=function.finish(),
        cost=function.cost * target.vector_lanes,
        functions=list(map(vars, kernel.functions)),
    )
    return str(module), description
