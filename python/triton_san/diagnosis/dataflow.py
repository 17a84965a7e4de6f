"""What each operation computed in one program, and from what.

`record_results` has a kernel put every result on the tape, with a marker at the start of each block. `Dataflow` goes
through the unchanged kernel by those markers, and links each result to the results that it used.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from triton_san.abi import Urgency
from triton_san.ir import markers, views
from triton_san.ir.core import Block, Builder, Kernel, Op, Region, Value, walk
from triton_san.ir.rewrite import program_blocks
from triton_san.ir.traits import CONTROL
from triton_san.ir.types import FLOAT_FORMATS

_IMPLIED = ("arith.constant", "ub.poison", "tile.make_range", "san.table", "san.view", "san.shadow")
_LOOPS = ("scf.for", "scf.while")


class _Plan:
    """Numbers the blocks and the operations that are recorded, and says which of their values are."""

    def __init__(self, kernel: Kernel) -> None:
        used = {value for op in walk(kernel.body) for value in op.inputs}
        blocks = list(program_blocks(kernel.body))
        self.values: dict[Block | Op, list[Value]] = {block: [] for block in blocks}
        self.values[kernel.body[0]] = [value for value in kernel.parameters if not value.type.is_pointer]
        for op in (op for block in blocks for op in block.ops):
            results = [value for value in op.results if value in used and not value.type.is_pointer]
            if op.name == "scf.for":
                self.values[op.regions[0][0]] = op.regions[0][0].arguments[:1]
            elif op.name == "san.access" or (results and op.name not in (*_IMPLIED, *CONTROL)):
                self.values[op] = results
        self.parts = list(self.values)


def record_results(kernel: Kernel) -> Kernel:
    """Changes a kernel, and returns it. A store's record comes before it, since a replay ends at its last store."""
    plan = _Plan(kernel)
    numbers = {part: str(number) for number, part in enumerate(plan.parts)}
    for block in (part for part in plan.parts if isinstance(part, Block)):
        builder = Builder([], kernel.stack)
        markers.record(builder, numbers[block], plan.values[block], Urgency.VALUE)
        for op in block.ops:
            if op.name == "san.access":
                markers.record(builder, numbers[op], [op.named["pointer"]], Urgency.VALUE)
            builder.ops.append(op)
            if plan.values.get(op):
                markers.record(builder, numbers[op], plan.values[op], Urgency.VALUE)
        block.ops = builder.ops
    return kernel


@dataclass(eq=False)
class Computed:
    """A value as one execution of its operation left it. A store has one too, for what it stores."""

    value: Value
    op: Op | None  # None for a parameter or a loop's counter
    data: bytes | None = None
    inputs: dict[Value, Computed] = field(default_factory=dict)
    time: int = 0
    passes: tuple[int, ...] = ()  # through each loop around it, from 1, outermost first
    addresses: bytes = b""  # of an access

    def source(self, lane: int) -> tuple[Computed, int]:
        """Returns the lane under any changes of shape."""
        computed = self
        while computed.op and computed.op.name == "san.view" and computed.inputs:
            fixed = {views.ALWAYS_ZERO: 0, views.ALWAYS_ONE: 1}
            bits = (fixed[bit] if bit < 0 else lane >> bit & 1 for bit in computed.op.attributes["bits"])
            lane = sum(bit << place for place, bit in enumerate(bits))
            computed = computed.inputs[computed.op.operands[0]]
        return computed, lane % computed.value.type.lanes

    def number(self, lane: int) -> float:
        computed, lane = self.source(lane)
        type, op = computed.value.type, computed.op
        if computed.data is not None:
            bits = int.from_bytes(computed.data[lane * type.size : (lane + 1) * type.size], "little", signed=True)
        elif op and op.name == "tile.make_range":
            bits = op.attributes["start"] + lane
        else:
            constant = op.attributes.get("value", 0) if op else 0
            bits = constant[lane] if isinstance(constant, tuple) else constant
        if type.is_float:
            return FLOAT_FORMATS[type.element].decode(bits % 2**64)
        return bool(bits) if type.bits == 1 else bits

    def address(self, lane: int) -> int:
        return int.from_bytes(self.addresses[8 * lane : 8 * lane + 8], "little")

    def is_active(self, lane: int) -> bool:
        """Whether an access's mask lets a lane through."""
        mask = self.op and self.op.named.get("mask")
        return not mask or bool(self.inputs[mask].number(lane))


class _TapeEndedError(Exception):
    pass


class Dataflow:
    """`records` has each marker's number and its tiles, and may end early."""

    def __init__(self, kernel: Kernel, records: Iterable[tuple[int, list[bytes]]]) -> None:
        self.stores: list[Computed] = []  # and atomics, in order
        self._plan, self._records = _Plan(kernel), list(records)
        self._position = 0
        self._known: dict[Value, Computed] = {}
        self._passes: tuple[int, ...] = ()
        try:
            self._run([kernel.body], [], is_loop=False)
        except _TapeEndedError:
            return

    def _next_part(self) -> Block | Op:
        if self._position == len(self._records):
            raise _TapeEndedError
        return self._plan.parts[self._records[self._position][0]]

    def _take(self, part: Block | Op) -> list[bytes]:
        if self._next_part() is not part:
            raise ValueError("the tape doesn't match the kernel")
        self._position += 1
        return self._records[self._position - 1][1]

    def _get(self, value: Value) -> Computed:
        return self._known.get(value) or Computed(value, None)

    def _run(self, regions: list[Region], passed: list[Computed], is_loop: bool) -> list[Computed]:
        """Runs blocks for as long as the tape enters them, and returns what the last one passes on."""
        outer, count = self._passes, 0
        jumps: dict[Block, list[Computed]] = {}
        while isinstance(block := self._next_part(), Block) and any(block in region for region in regions):
            count += is_loop and block is regions[0][0]
            self._passes = (*outer, count) if is_loop else outer
            self._known.update(zip(reversed(block.arguments), reversed(jumps.get(block, passed)), strict=False))
            for value, data in zip(self._plan.values[block], self._take(block), strict=True):
                self._known[value] = Computed(value, None, data)
            for op in block.ops[:-1]:
                self._step(op)
            end = block.ops[-1]
            jumps = {one.block: list(map(self._get, one.operands)) for one in end.successors}
            passed = list(map(self._get, end.operands[end.name == "scf.condition" :]))
        self._passes = outer
        return passed

    def _step(self, op: Op) -> None:
        if op.name in CONTROL:
            initial = {"scf.for": op.operands[3:], "scf.while": op.operands}.get(op.name, [])
            results = self._run(op.regions, list(map(self._get, initial)), op.name in _LOOPS)
            self._known.update(zip(op.results, results, strict=False))
            return
        inputs = {value: self._get(value) for value in op.inputs}
        addresses = self._take(op)[0] if op.name == "san.access" else b""
        if addresses and "value" in op.named:
            self.stores.append(Computed(op.named["value"], op, None, inputs, self._position, self._passes, addresses))
        recorded = self._plan.values.get(op)
        data = dict(zip(recorded, self._take(op), strict=True)) if recorded else {}
        for value in op.results:
            self._known[value] = Computed(value, op, data.get(value), inputs, self._position, self._passes, addresses)
