"""AMD's inline assembly, as far as it is float32 arithmetic, the clock, or a hint to the scheduler."""

import re
from collections.abc import Callable

from triton_san.ir.core import Builder, Op, UnsupportedError, Value
from triton_san.ir.types import I64

_COMMENT = re.compile(r"(;|//).*")
_HINTS = ("s_waitcnt", "s_nop", "s_sleep", "s_setprio")


def _plain(name: str) -> Callable[..., Value]:
    return lambda builder, *operands: builder.apply(name, *operands)


def _library(name: str) -> Callable[..., Value]:
    return lambda builder, *operands: builder.apply("tile.extern_elementwise", *operands, symbol=f"__ocml_{name}_f32")


# By mnemonic: how many sources it has, and how to build its result
_INSTRUCTIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "v_mov_b32": (1, lambda builder, x: x),
    "v_rcp_f32": (1, lambda builder, x: builder.apply("tile.precise_divf", builder.constant(x.type, 1.0), x)),
    "v_rsq_f32": (1, _plain("math.rsqrt")),
    "v_sqrt_f32": (1, _plain("math.sqrt")),
    "v_exp_f32": (1, _plain("math.exp2")),
    "v_log_f32": (1, _plain("math.log2")),
    "v_floor_f32": (1, _plain("math.floor")),
    "v_ceil_f32": (1, _plain("math.ceil")),
    "v_trunc_f32": (1, _library("trunc")),
    "v_rndne_f32": (1, _library("rint")),
    "v_add_f32": (2, _plain("arith.addf")),
    "v_sub_f32": (2, _plain("arith.subf")),
    "v_mul_f32": (2, _plain("arith.mulf")),
    "v_min_f32": (2, _plain("arith.minnumf")),
    "v_max_f32": (2, _plain("arith.maxnumf")),
    "v_fma_f32": (3, _plain("math.fma")),
}


def translate(builder: Builder, op: Op) -> list[Value]:
    """Return the values of the outputs. One that no instruction writes is zero, as those of a mere hint are."""

    def refusal(what: str) -> UnsupportedError:
        return UnsupportedError(f"inline assembly with {what} on an AMD card", op.stack)

    registers = [*(builder.constant(result.type, 0) for result in op.results), *op.operands]
    constraints = [one.strip() for one in op.attributes["constraints"].split(",") if "~" not in one]
    for constraint, value in zip(constraints[len(op.results) :], op.operands, strict=False):
        if constraint.isdigit() and int(constraint) < len(op.results):  # it starts in an output's register
            registers[int(constraint)] = value
    numbers = {f"${n}": int(one) if one.isdigit() else n for n, one in enumerate(constraints[: len(registers)])}

    for line in _COMMENT.sub("", op.attributes["asm_string"]).splitlines():
        mnemonic, *words = line.replace(",", " ").split() or [""]
        if not mnemonic or mnemonic in _HINTS:
            continue
        arity, build = _INSTRUCTIONS.get(re.sub("_e(32|64)$", "", mnemonic), (0, None))
        if not build and mnemonic != "s_memrealtime":
            raise refusal(f"the instruction `{mnemonic}`")
        named = [numbers[word] for word in words if word in numbers]
        types = {registers[number].type.element for number in named}
        if len(named) != len(words) or len(words) != arity + 1 or types != {"f32" if build else "i64"}:
            raise refusal(f"the operands of `{line.strip()}`")
        if op.attributes["packed_element"] != 1:
            raise refusal(f"pack={op.attributes['packed_element']}")
        sources = [registers[number] for number in named[1:]]
        result = build(builder, *sources) if build else builder.value("san.clock", [], I64)
        registers[named[0]] = builder.splat(result, op.result.type.shape)
    return registers[: len(op.results)]
