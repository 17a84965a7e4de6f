"""Makes one program stand for a batch of them, so that the work which they all share is done once.

With zeros in place of hollow data, each row's argmax is the same argmax.
"""

from triton_san.abi import Operation
from triton_san.analysis.flow import accesses
from triton_san.ir.core import Block, Builder, Kernel, Op, Region, Value, substitute, walk
from triton_san.ir.traits import CONTROL, Role, Trait, names_of
from triton_san.ir.types import I32, I64

BATCH = 1 << 12

_STAYS = (*names_of(Trait.VARIES), *names_of(Role.EFFECT), *names_of(Role.CLAIM), "tile.get_program_id", "scf.while")
_COSTLY = (*names_of(Role.MIXING), "scf.for")


def _is_shared(op: Op, shared: set[Value]) -> bool:
    ops = [op, *(inner for region in op.regions for inner in walk(region))]
    own = {value for one in ops for value in one.results}
    own.update(value for one in ops for region in one.regions for block in region for value in block.arguments)
    return all(one.name not in _STAYS and all(value in shared or value in own for value in one.inputs) for one in ops)


def _find_shared(region: Region, shared: set[Value]) -> list[Op]:
    found = []
    for op in (op for block in region for op in block.ops[:-1]):
        if _is_shared(op, shared):
            found.append(op)
            shared.update(op.results)
        elif op.name in CONTROL:
            found += (one for inner in op.regions for one in _find_shared(inner, shared))
    return found


def _find_counts(kernel: Kernel, shared: set[Value]) -> list[Op]:
    """The atomic additions that every program makes alike. No program may use their results."""
    additions = (op for op in kernel.body[0].ops if op.attributes.get("operation") == Operation.ADD)
    return [op for op in additions if shared.issuperset(op.inputs)]


def gains_from_batches(kernel: Kernel) -> bool:
    """An assertion would stop the whole batch."""
    has_assertion = any(op.name == "tile.assert" for op in walk(kernel.body))
    shared = set(kernel.parameters)
    is_costly = any(op.name in _COSTLY for op in _find_shared(kernel.body, shared))
    return not has_assertion and (is_costly or bool(_find_counts(kernel, shared)))


def batch(kernel: Kernel) -> Kernel:
    """Changes the kernel. A program then does its own work and that of the `BATCH - 1` after it."""
    body, shared = kernel.body, set(kernel.parameters)
    entry, counts = Block(kernel.parameters, _find_shared(body, shared)), _find_counts(kernel, shared)
    body[0].arguments, moved = [], {*entry.ops, *counts}
    for block in [*body, *(block for op in walk(body) for region in op.regions for block in region)]:
        block.ops = [op for op in block.ops if op not in moved]
        if block.ops[-1].name == "tile.return":
            block.ops[-1].name = "san.return"

    step = Block([rest := Value(I64)])
    outer, inner = Builder(entry.ops, kernel.stack), Builder(step.ops, kernel.stack)
    first, total = outer.constant(I64, 0), outer.constant(I64, 1)
    position = []
    for axis in range(3):
        own, extent = (
            outer.cast("arith.extsi", outer.value(name, [], I32, axis=axis), "i64")
            for name in ("tile.get_program_id", "tile.get_num_programs")
        )
        first = outer.apply("arith.addi", first, outer.apply("arith.muli", own, total))
        total = outer.apply("arith.muli", total, extent)
        position.append(inner.cast("arith.trunci", inner.apply("arith.remui", rest, extent), "i32"))
        rest = inner.apply("arith.divui", rest, extent)
    queries = (op for op in walk(body) if op.name == "tile.get_program_id")
    substitute(body, {op.result: position[op.attributes["axis"]] for op in queries})
    inner.op("san.call").regions = [body]
    inner.op("scf.yield")
    end = outer.apply("arith.minsi", outer.apply("arith.addi", first, outer.constant(I64, BATCH)), total)
    for op in counts:
        value = op.named["value"]
        programs = outer.cast("arith.trunci", outer.apply("arith.subi", end, first), value.type.element)
        op.named["value"] = outer.apply("arith.muli", value, outer.splat(programs, value.type.shape))
        entry.ops.append(op)
    if accesses(body):
        outer.op("scf.for", [first, end, outer.constant(I64, 1)]).regions = [[step]]
    outer.op("tile.return")
    kernel.body = [entry]
    return kernel
