"""Makes a wide kernel in which one operation, chosen at each launch, rounds as it does in the real kernel.

The operation whose rounding alone moves the result furthest is the one that loses most precision.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from triton_san.compile import widening
from triton_san.ir.core import Builder, Kernel, Op, Region, Stack, Value
from triton_san.ir.rewrite import rewrite
from triton_san.ir.traits import CONTROL
from triton_san.ir.types import I32
from triton_san.target import Target

_MOST_ROUNDINGS = 48
_NOUNS = {
    "arith.addf": "addition",
    "arith.subf": "subtraction",
    **dict.fromkeys(("arith.mulf", "math.fma"), "multiplication"),
    **dict.fromkeys(("arith.divf", "tile.precise_divf", "tile.approx_divf"), "division"),
    **dict.fromkeys(("arith.truncf", "tile.fp_to_fp", "arith.sitofp", "arith.uitofp"), "conversion"),
    **{f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt")},
    "tile.extern_elementwise": "function",
    "tile.reduce": "reduction",
    "tile.scan": "scan",
    "tile.dot": "matrix product",
}
_TF32_MASK = -1 << 13


@dataclass(frozen=True)
class Rounding:
    """One place at which a kernel rounds."""

    stack: Stack
    noun: str
    element: str  # the type that it rounds to, or "tf32" for the operands of a product
    only_for_store: bool  # it is the conversion that a store needs, which no kernel can do without

    @property
    def bits(self) -> int:
        return widening.TF32_BITS if self.element == "tf32" else widening.precision_of(self.element)

    @property
    def is_narrow_sum(self) -> bool:
        return self.noun in ("reduction", "scan") and self.element != "f32"


def _outside_combiners(region: Region) -> Iterator[Op]:
    for op in (op for block in region for op in block.ops):
        yield op
        for inner in op.regions if op.name in CONTROL else ():
            yield from _outside_combiners(inner)


def find_roundings(kernel: Kernel) -> list[tuple[Op, Rounding]]:
    """Returns the coarsest ones. Their order here gives each the number that chooses it."""
    ops = list(_outside_combiners(kernel.body))
    computed_on = {value for op in ops if op.name != "san.access" for value in op.inputs}
    found = []
    for op in ops:
        if op.name not in _NOUNS or len(op.results) != 1 or not op.result.type.is_float or op.result.type.bits == 64:
            continue
        if widening.is_tf32_product(op):
            found.append((op, Rounding(op.stack, _NOUNS[op.name], "tf32", False)))
        only_for_store = op.name in widening.CONVERSIONS and op.result not in computed_on
        found.append((op, Rounding(op.stack, _NOUNS[op.name], op.result.type.element, only_for_store)))
    return sorted(found, key=lambda pair: pair[1].bits)[:_MOST_ROUNDINGS]


def _round_if(builder: Builder, chosen: Value, number: int, element: str, value: Value) -> Value:
    rounded = builder.cast("arith.truncf", value, "f32")
    if element == "tf32":
        bits = builder.cast("arith.bitcast", rounded, "i32")
        kept = builder.apply("arith.andi", bits, builder.constant(bits.type, _TF32_MASK))
        rounded = builder.cast("arith.bitcast", kept, "f32")
    else:
        rounded = builder.cast("arith.truncf", rounded, element)
    is_chosen = builder.splat(builder.compare("eq", chosen, number), value.type.shape)
    return builder.select(is_chosen, builder.cast("arith.extf", rounded, "f64"), value)


def _is_float_constant(value: Value) -> bool:
    splat = value.made_by("tile.splat")
    return value.type.is_float and bool((splat.operands[0] if splat else value).made_by("arith.constant"))


def with_chosen_rounding(kernel: Kernel, target: Target) -> Kernel:
    """Widens the kernel, and adds a last parameter: the number of the rounding to keep."""
    pending: dict[Op, list[tuple[int, str]]] = {}
    for number, (op, rounding) in enumerate(find_roundings(kernel)):
        pending.setdefault(op, []).append((number, rounding.element))
    widening.widen_types(kernel, target)
    kernel.parameters.append(chosen := Value(I32))

    def add_roundings(builder: Builder, op: Op) -> Value | None:
        if op not in pending:
            return None
        steps = {element: partial(_round_if, builder, chosen, number, element) for number, element in pending[op]}
        if cut := steps.pop("tf32", None):
            op.operands[:2] = map(cut, op.operands[:2])
        for step in steps.values():  # the real operation gets its constants in its own type
            op.operands[:] = [step(one) if _is_float_constant(one) else one for one in op.operands]
        copy = builder.op(op.name, op.operands, [op.result.type], **op.attributes)
        copy.regions = op.regions
        return next(iter(steps.values()))(copy.result) if steps else copy.result

    rewrite(kernel.body, dict.fromkeys({op.name for op in pending}, add_roundings))
    widening.drop_idle_conversions(kernel)
    return kernel
