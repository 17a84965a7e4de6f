"""Lowers a whole kernel."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from llvmlite import ir

from triton_san.abi import EXPORTS_SYMBOL, Use
from triton_san.analysis.taint import TaintOrigin
from triton_san.analysis.wraps import track_wraps
from triton_san.description import Description, TaintSource
from triton_san.ir.core import Kernel, walk
from triton_san.ir.rewrite import rewrite
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import EXPANSIONS
from triton_san.lowering.flow.control import lower_region
from triton_san.lowering.inspection.coverage import export_flags
from triton_san.lowering.memory.accessors import add_accessors
from triton_san.lowering.numerics.imitation import imitate_card
from triton_san.target import Target

_RULES = (
    *("arithmetic.integers", "arithmetic.floats", "arithmetic.functions", "arithmetic.ptx"),
    *("memory.accesses", "flow.loops", "flow.grid", "tiles.reductions", "tiles.dot", "tiles.shuffles"),
    *("tiles.buffers", "flow.partitions"),
    *("inspection.following", "inspection.notices", "inspection.printing", "inspection.variables"),
)
for _name in _RULES:
    import_module(f"{__package__}.{_name}")  # registers its rules

# llvmlite fills its table of escapes on first use, with no lock, so threads that compile together would see half of it.
str(ir.Constant(ir.ArrayType(ir.IntType(8), 1), bytearray(1)))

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


def lower(kernel: Kernel, target: Target, uses: list[Use], taints: list[TaintOrigin]) -> tuple[str, Description]:
    """Returns LLVM IR and its description, for a kernel that has been analysed. It is changed on the way."""
    wraps = track_wraps(kernel)
    imitate_card(kernel, target)
    rewrite(kernel.body, dict.fromkeys(EXPANSIONS, lambda builder, op: EXPANSIONS[op.name](builder, op, target)))

    module = ir.Module(context=ir.Context())
    function = Function(module, kernel, wraps, target)
    for index, parameter in enumerate(kernel.parameters):
        function.define(parameter, StoredTile(function.builder.offset(function.arguments, llvm.I64, index)))
    with _room_to_recurse(kernel):
        lower_region(function, kernel.body, lambda _: function.builder.ret_void())
    sources = [
        TaintSource(
            source.rule.name,
            function.add_site(source.stack, facts=source.facts),
            sorted(source.origins),
            source.rule.drops,
        )
        for source in taints
    ]
    accessors = add_accessors(function) if target.instrument_all else {}
    export_flags(function)

    entries = [function.llvm, *accessors.values()]
    exports = ir.GlobalVariable(module, ir.ArrayType(llvm.POINTER, len(entries)), EXPORTS_SYMBOL)
    exports.initializer = llvm.Literal(
        exports.value_type, f"[{', '.join(f'ptr {entry.get_reference()}' for entry in entries)}]"
    )
    description = Description(
        name=kernel.name,
        parameters=[parameter.type.element for parameter in kernel.parameters],
        uses=list(map(int, uses)),
        sites=function.sites,
        sources=sources,
        traces=function.traces,
        imports=list(function.imports),
        accessors=list(accessors),
        arena_bytes=function.finish(),
        cost=function.cost * target.vector_lanes,
        functions=kernel.functions,
        unchecked=kernel.unchecked,
    )
    return str(module), description
