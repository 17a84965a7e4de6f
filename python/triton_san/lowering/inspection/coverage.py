"""The flags by which a kernel shows what it has reached. launch/coverage.py reads them."""

from llvmlite import ir

from triton_san.abi import SEEN_SYMBOL, Seen
from triton_san.ir.core import Op
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.registry import statement


def _flags(function: Function) -> ir.GlobalVariable:
    flags = function.module.globals.get(SEEN_SYMBOL) or ir.GlobalVariable(function.module, llvm.I8, SEEN_SYMBOL)
    flags.type, flags.storage_class = llvm.POINTER, "protected"
    return flags


def export_flags(function: Function) -> None:
    """Makes room for a byte for each site, once all are known."""
    flags = _flags(function)
    flags.value_type = ir.ArrayType(llvm.I8, len(function.sites) + 1)
    flags.initializer = ir.Constant(flags.value_type, None)


@statement("san.lines")
def _mark_reached(function: Function, op: Op) -> None:
    builder, site = function.builder, function.add_site(op.stack, facts={"lines": op.attributes["lines"]})
    flag = builder.offset(_flags(function), llvm.I8, site)
    # A store on every pass would send the flag's cache line from thread to thread.
    with function.rarely(builder.icmp_unsigned("==", builder.read(flag, llvm.I8), llvm.I8(0))):
        builder.write(flag, llvm.I8(int(Seen.REACHED)))
