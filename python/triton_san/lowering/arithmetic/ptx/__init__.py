"""Inline PTX that works on registers alone.

Each instruction becomes ordinary operations on tiles, with one lane for each copy of the assembly that a GPU would
run. It is then vectorised and fused like the rest of the kernel. `syntax` parses, `machine` holds the registers, and
`integers`, `bits`, `floats`, `comparisons` and `conversions` fill the `table` of instructions.
"""

from collections.abc import Iterator, Sequence

from triton_san.ir.core import Builder, Op, UnsupportedError, Value
from triton_san.ir.types import Type
from triton_san.ir.views import ALWAYS_ONE, ALWAYS_ZERO, bit_count, identity
from triton_san.lowering.arithmetic.ptx import bits, comparisons, conversions, floats, integers  # noqa: F401 (they register)
from triton_san.lowering.arithmetic.ptx.machine import Machine, Register
from triton_san.lowering.arithmetic.ptx.syntax import PtxError
from triton_san.lowering.arithmetic.ptx.terms import PtxValue, Terms, concatenate
from triton_san.lowering.emit.registry import expansion
from triton_san.lowering.numerics.approximations import imitates_sfu
from triton_san.target import Target

_REGISTER_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64}


@expansion("tile.elementwise_inline_asm")
def _inline_assembly(builder: Builder, op: Op, target: Target) -> Sequence[Value]:
    try:
        return _translate(builder, op, imitates_sfu(target))
    except PtxError as error:
        raise UnsupportedError(f"inline assembly (tt.elementwise_inline_asm) with {error}", op.stack) from None


def _translate(builder: Builder, op: Op, has_sfu: bool) -> list[Value]:
    pack, whole = op.attributes["packed_element"], op.result.type
    if pack < 1 or pack & pack - 1:
        raise PtxError(f"pack={pack}, which is not a power of two")
    terms = Terms(builder, whole.shape if pack == 1 or whole.lanes == 1 else (whole.lanes // pack,), has_sfu)
    inputs = [word for operand in op.operands for word in _pack(terms, operand, pack)]
    count = sum(pack // _per_register(result.type, pack) for result in op.results)
    registers = _bind(op.attributes["constraints"], count, inputs)
    machine = Machine(terms, {f"${index}": register for index, register in enumerate(registers)})
    machine.run(op.attributes["asm_string"])
    outputs = map(machine.content, registers)
    return [_unpack(builder, outputs, result.type, pack) for result in op.results]


def _bind(constraints: str, outputs: int, inputs: Sequence[PtxValue]) -> list[Register]:
    """The registers $0, $1, and so on."""
    wanted = [one.strip() for one in constraints.split(",") if "~" not in one]
    if ["=" in one for one in wanted] != [True] * outputs + [False] * len(inputs):
        raise PtxError(f"the constraints `{constraints}`, where {outputs} outputs and {len(inputs)} inputs are needed")
    registers: list[Register] = []
    for constraint, content in zip(wanted, [*[None] * outputs, *inputs], strict=True):
        letter = constraint.lstrip("=&")
        if letter.isdigit() and content and int(letter) < outputs:  # it starts in an output's register
            registers.append(registers[int(letter)])
        elif letter in _REGISTER_BITS:
            registers.append(Register(_REGISTER_BITS[letter]))
        else:
            raise PtxError(f"the constraint `{constraint}`")
        registers[-1].content = content and content.resize(registers[-1].bits)
    return registers


def _per_register(type: Type, pack: int) -> int:
    return min(max(32 // type.bits, 1), pack)


def _pack(terms: Terms, operand: Value, pack: int) -> list[PtxValue]:
    """The registers that hold each run of `pack` lanes. A scalar fills them all."""
    builder, type = terms.builder, operand.type
    operand = builder.cast("tile.ptr_to_int" if type.is_pointer else "arith.bitcast", operand, f"i{type.bits}")
    low_bits = range(bit_count(min(pack, type.lanes)))

    def element(index: int) -> PtxValue:
        fixed = [ALWAYS_ONE if index >> bit & 1 else ALWAYS_ZERO for bit in low_bits]
        view = [*fixed, *identity(max(type.lanes // pack, 1))]
        return PtxValue(
            terms, builder.view(operand, terms.shape, view) if fixed else builder.splat(operand, terms.shape)
        )

    step = _per_register(type, pack)
    return [concatenate([element(first + index) for index in range(step)]) for first in range(0, pack, step)]


def _unpack(builder: Builder, registers: Iterator[PtxValue], type: Type, pack: int) -> Value:
    def weave(parts: Sequence[Value], shape: tuple[int, ...]) -> Value:
        if len(parts) == 1:
            return parts[0]
        half = (parts[0].type.lanes * len(parts) // 2,)
        return builder.interleave(weave(parts[::2], half), weave(parts[1::2], half), shape, 0)

    step = _per_register(type, pack)
    elements = [part.value for _ in range(pack // step) for part in next(registers).split(type.bits, step)]
    woven = weave(elements[: type.lanes], type.shape)
    if type.pointee:
        return builder.value("tile.int_to_ptr", [woven], type)
    return builder.cast("arith.bitcast", woven, type.element)
