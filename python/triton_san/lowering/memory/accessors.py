"""For --instrument-all: a function for each access, in which LLVM's own pass sees every element move."""

from llvmlite import ir

from triton_san.abi import Operation, SiteTraits
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function

_ORDERINGS = {(False, False): "monotonic", (True, False): "acquire", (False, True): "release", (True, True): "acq_rel"}


def _emit(builder: llvm.VectorBuilder, site: SiteTraits, address: ir.Value, value: ir.Value, writes: ir.Value) -> None:
    operation, word = site.operation, ir.IntType(8 * site.size)
    acquires, releases = bool(site.acquires), bool(site.releases)
    accesses = []
    with builder.if_else(builder.icmp_unsigned("!=", writes, llvm.i64(0))) as (writing, reading):
        with writing:
            new = builder.read(value, word)
            if operation == Operation.STORE:
                accesses.append(builder.store(new, address, align=site.size))
            elif operation == Operation.ATOMIC_STORE:
                accesses.append(builder.store_atomic(new, address, _ORDERINGS[False, releases], site.size))
            elif operation.writes:  # the runtime has worked out the new value, under its lock
                accesses.append(builder.atomic_rmw("xchg", address, new, _ORDERINGS[acquires, releases]))
        with reading:
            if operation == Operation.LOAD:
                accesses.append(builder.load(address, typ=word, align=site.size))
            elif operation in (Operation.ATOMIC_LOAD, Operation.COMPARE_EXCHANGE):
                accesses.append(builder.load_atomic(address, _ORDERINGS[acquires, False], site.size, typ=word))
            if not operation.writes:
                builder.write(value, accesses[-1])
    builder.ret_void()
    for access in accesses:
        access.set_metadata("triton_san.tensor", builder.module.add_metadata([]))


def add_accessors(function: Function) -> dict[int, ir.Function]:
    accessors = {}
    signature = ir.FunctionType(llvm.VOID, [llvm.POINTER, llvm.POINTER, llvm.I64])
    for number, site in enumerate(function.sites):
        if not site.access:
            continue
        accessor = accessors[number] = ir.Function(function.module, signature, f"{function.llvm.name}.{number}")
        accessor.linkage = "internal"
        accessor.attributes.add("nounwind")
        subprogram = function.debug.subprogram(function.debug.root)
        accessor.set_metadata("dbg", subprogram)
        builder = llvm.VectorBuilder(accessor.append_basic_block())
        builder.debug_metadata = function.debug.location(site.stack, subprogram)
        _emit(builder, site.traits, *accessor.args)
    return accessors
