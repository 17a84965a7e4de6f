"""Checks that a kernel is well formed, so that a front end's or a check's mistake doesn't become a wrong answer."""

from triton_san.ir.core import Block, Kernel, Op, Region, UnsupportedError, Value
from triton_san.ir.printer import show_op
from triton_san.ir.traits import OPERATIONS, Role
from triton_san.ir.views import bit_count

_ACCESS_ATTRIBUTES = {"operation", "order", "scope", "volatile"}


class MalformedError(ValueError):
    def __init__(self, op: Op, problem: str) -> None:
        place = f" at {op.stack[0].file}:{op.stack[0].line}" if op.stack else ""
        super().__init__(f"triton-san made a malformed kernel: {op.name}{place} {problem}\n{show_op(op)}")


def _require(holds: object, op: Op, problem: str) -> None:
    if not holds:
        raise MalformedError(op, problem)


def _verify_shapes(op: Op, role: Role) -> None:
    for result in op.results:
        _require(result.op is op, op, "has another operation's result")
        _require(result.type.lanes.bit_count() == 1, op, f"has the shape {result.type.shape}, not of powers of two")
    if role is Role.ELEMENTWISE:
        lanes = {value.type.lanes for value in op.operands + op.results}
        _require(len(lanes - {1}) <= 1, op, "mixes tiles of different sizes")
    elif op.name == "san.view":
        bits = op.attributes["bits"]
        _require(len(bits) == bit_count(op.operands[0].type.lanes), op, "doesn't give each bit of its source's lanes")
        _require(all(bit < bit_count(op.result.type.lanes) for bit in bits), op, "takes a bit that its lanes lack")
    elif op.name == "san.access":
        _require(op.attributes.keys() >= _ACCESS_ATTRIBUTES, op, f"needs the attributes {sorted(_ACCESS_ATTRIBUTES)}")
        _require("pointer" in op.named and op.named["pointer"].type.is_pointer, op, "has no pointer")
        lanes = {value.type.lanes for value in op.inputs + op.results}
        _require(len(lanes) == 1, op, "mixes tiles of different sizes")


def _verify_block(block: Block, region: Region, visible: set[Value]) -> None:
    visible.update(block.arguments)
    for op in block.ops:
        if op.name not in OPERATIONS:
            raise UnsupportedError(f"the operation {op.name}", op.stack)
        traits = OPERATIONS[op.name]
        _require(traits.operands in (None, len(op.operands)), op, f"takes {traits.operands} operands")
        _require(visible.issuperset(op.inputs), op, "uses a value where it isn't defined")
        _require(traits.role is not Role.TERMINATOR or op is block.ops[-1], op, "is followed by more in its block")
        _require(traits.role is Role.TERMINATOR or op is not block.ops[-1], op, "ends a block, and is no terminator")
        for successor in op.successors:
            _require(successor.block in region, op, "jumps out of its region")
            _require(len(successor.operands) == len(successor.block.arguments), op, "passes the wrong count of values")
        _verify_shapes(op, traits.role)
        for inner in op.regions:
            _verify_region(inner, visible)
        visible.update(op.results)


def _verify_region(region: Region, visible: set[Value]) -> None:
    for block in region:
        _verify_block(block, region, visible)
    for block in region:
        visible.difference_update(block.arguments, *(op.results for op in block.ops))


def verify(kernel: Kernel) -> None:
    """Raises UnsupportedError for an operation that the table lacks, and MalformedError for any other flaw."""
    _verify_region(kernel.body, set())
