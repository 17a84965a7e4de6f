"""What a real GPU gives for inline PTX, libdevice, casts and divisions, on awkward operands.

`python tests/kernels/gpu_record.py FILE`, on a machine with a GPU of compute capability 9.0, makes the record again.
"""

import re
import sys
from pathlib import Path

import numpy as np
from lanewise import cuda, evaluate, functions_of, overloads_of

RECORD = Path(__file__).with_suffix(".npz")
LANES = 64

# The names of the operands of each type. `n` and `m` are small, as counts of bits are.
OPERANDS = {
    "int16": ("a16", "b16", "c16"),
    "int32": ("a", "b", "c", "n", "m"),
    "int64": ("a64", "b64", "c64"),
    "fp32": ("x", "y", "z", "w"),
    "fp64": ("x64", "y64", "z64", "w64"),
    "f16x2": ("xh", "yh", "zh"),
    "bf16x2": ("xb", "yb", "zb"),
}
_CONSTRAINTS = {"int16": "h", "int32": "r", "int64": "l", "fp32": "f", "fp64": "d", "f16x2": "r", "bf16x2": "r"}
_STORED_AS = {"fp32": "float32", "fp64": "float64", "f16x2": "int32", "bf16x2": "int32", "int1": "int32"}

# By the type of the result, `d`. Each of <these|alternatives> is a case. P and Q are predicates, H and L are halves.
PTX = {
    "int16": """
        <add|mul.lo|mul.hi|min|max>.<s16|u16> d, a16, b16
        shr.<s16|u16> d, a16, n
        cvt.<sat.s16.s32|sat.u16.s32|sat.s8.s32|sat.u8.u32|s8.s32|u16.u32> d, a
        cvt.<rni.s16|rzi.u16|rni.sat.s8|rzi.u8>.f32 d, x
        cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32 d, x, y
        cvt.rn.satfinite.<e4m3x2|e5m2x2>.f16x2 d, xh
        mov.b32 {_, d}, a
    """,
    "int32": """
        <add|sub|add.sat|sub.sat|mul.lo|mul.hi|min|max|max.relu|mul24.lo|mul24.hi>.s32 d, a, b
        <mul.hi|min|max|mul24.lo|mul24.hi>.u32 d, a, b
        <div|rem>.<s32|u32> d, a, n
        <add|min|max>.<s16x2|u16x2> d, a, b
        <mad.lo|mad.hi|sad|mad24.lo>.<s32|u32> d, a, b, c
        mul.wide.<s16|u16> d, a16, b16
        dp4a.<s32.s32|u32.s32|u32.u32> d, a, b, c
        dp2a.<lo.s32.s32|hi.u32.s32> d, a, b, c
        <abs.s32|neg.s32|not.b32|cnot.b32|popc.b32|clz.b32|brev.b32|bfind.u32|bfind.s32|bfind.shiftamt.u32> d, a
        <popc.b64|clz.b64|bfind.s64|cvt.u32.u64|cvt.sat.s32.s64|cvt.sat.u32.s64|cvt.sat.s32.u64> d, a64
        <and|or|xor>.b32 d, a, b
        <shl.b32|shr.b32|shr.s32> d, a, n
        shf.<l|r>.<wrap|clamp>.b32 d, a, b, n
        lop3.b32 d, a, b, c, <0xea|0x96|0x1b|0xff|0|(0xf0 & 0xcc) ^ ~0xaa & 0xff>
        prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> d, a, b, c
        prmt.b32 d, a, b, <0x5140|0x9f28>
        bfe.<s32|u32> d, a, n, m
        bfi.b32 d, a, b, n, m
        <bmsk.wrap.b32|bmsk.clamp.b32> d, n, m
        szext.<wrap|clamp>.<s32|u32> d, a, n
        cvt.pack.sat.<s16|u16>.s32 d, a, b
        cvt.pack.sat.<s8|u8>.s32.b32 d, a, n, c
        mad.lo.cc.u32 d, a, b, c; madc.hi.cc.u32 d, a, c, d; addc.u32 d, d, 0
        cvt.<s32.s8|u32.u8|s32.s16|u32.s8> d, a
        cvt.<rni|rzi|rmi|rpi|rpi.ftz>.<s32|u32>.f32 d, x
        cvt.<rni|rzi>.<s32|u32>.f64 d, x64
        mov.b32 {L, H}, xh; cvt.rni.s32.f16 d, H
        cvt.<rna|rn|rz|rna.satfinite|rn.relu>.tf32.f32 d, x
        mov.b32 d, {a16, b16}
        mov.b64 {_, d}, x64
        mov.b32 d, <-5|0x80000000|017|0b101|7U|0f3F800000>
        set.<lt|ge|ne>.u32.s32 d, a, b
        set.<lo|hs|le>.s32.u32 d, a, b
        set.<eq|ne|neu|lt|ltu|geu|num|nan|gt.ftz>.u32.f32 d, x, y
        set.<lt|equ>.u32.f16x2 d, xh, yh
        setp.gt.s32 Q, c, 0; setp.lt.<and|or|xor>.s32 P, a, b, !Q; selp.b32 d, a, b, P
        setp.le.f64 P|Q, x64, y64; mov.b32 d, 7; @P add.s32 d, d, a; @!Q xor.b32 d, d, b
        setp.lt.f16x2 P|Q, xh, yh; not.pred Q, Q; and.pred P, P, Q; selp.b32 d, 1, 2, P
        testp.<finite|infinite|number|notanumber|normal|subnormal>.f32 P, x; selp.u32 d, 1, 0, P
        slct.b32.s32 d, a, b, c
        slct.b32.f32 d, a, b, x
        add.cc.u32 d, a, b; addc.cc.u32 d, b, c; addc.u32 d, d, a
        sub.cc.u32 d, a, b; subc.cc.u32 d, b, c; subc.u32 d, d, a
    """,
    "int64": """
        <sub|mul.lo|mul.hi|min|div|rem>.<s64|u64> d, a64, b64
        mul.wide.<s32|u32> d, a, b
        mad.wide.<s32|u32> d, a, b, c64
        <shl.b64|shr.s64> d, a64, n
        bfe.<s64|u64> d, a64, 30, 9
        brev.b64 d, a64
        cvt.<s64.s32|u64.u32|sat.u64.s32> d, a
        cvt.<rni|rmi>.<s64|u64>.f32 d, x
        mov.b64 d, {a, b}
        mov.b64 d, {a16, b16, c16, a16}
    """,
    "fp32": """
        <add|sub.rm|mul.rz|mul.rp|add.ftz|mul.sat|div.rn|div.rz|div.full|div.approx.ftz>.f32 d, x, y
        <min|max|min.NaN|max.ftz|max.xorsign.abs|min.NaN.xorsign.abs|copysign>.f32 d, x, y
        <fma.rn|fma.rm|fma.rn.ftz.sat|mad.rn>.f32 d, x, y, z
        fma.rn.f32 d, x, <0f40490FDB|-1.5e-01|20.|0d3FB999999999999A>, 0.25
        <abs|neg|neg.ftz|rcp.rn|rcp.rp|sqrt.rn|sqrt.rz>.f32 d, x
        <rcp|sqrt|rsqrt|ex2|lg2>.approx<|.ftz>.f32 d, x
        tanh.approx.f32 d, x
        cvt.sat.f32.f32 d, x; <sin|cos>.approx.f32 d, d
        cvt.<rni|rzi|rmi|rpi|sat|ftz>.f32.f32 d, x
        cvt.<rn|rz|rm|rp|rn.ftz>.f32.f64 d, x64
        cvt.<rn|rz|rp>.f32.<s32|u32> d, a
        cvt.rm.f32.u64 d, a64
        mov.b32 {L, H}, xh; cvt.f32.f16 d, H
        mov.b32 {L, H}, xb; cvt.f32.bf16 d, L
        set.gt.f32.f32 d, x, y
    """,
    "fp64": """
        <add.rz|mul|div.rp|min|max>.f64 d, x64, y64
        fma.rm.f64 d, x64, y64, 0d3FF8000000000000
        <rcp.rn|sqrt.rm|rsqrt.approx|rcp.approx.ftz|cvt.rni.f64>.f64 d, x64
        cvt.f64.f32 d, x
        cvt.rp.f64.s64 d, a64
    """,
    "f16x2": """
        <add|sub.rn|mul|mul.ftz|add.sat|min|max.NaN|min.xorsign.abs>.f16x2 d, xh, yh
        fma.rn<|.relu|.sat>.f16x2 d, xh, yh, zh
        <abs|neg|tanh.approx|ex2.approx>.f16x2 d, xh
        set.ge.f16x2.f16x2 d, xh, yh
        cvt.<rn|rz|rn.relu|rn.satfinite>.f16x2.f32 d, x, y
        cvt.rn<|.relu>.f16x2.<e4m3x2|e5m2x2> d, a16
        cvt.<rn|rz|rm|rp>.f16.f32 L, x; cvt.rn.f16.f64 H, x64; mov.b32 d, {L, H}
        cvt.<rn|rp>.f16.s32 L, a; cvt.rmi.f16.f16 H, a16; mov.b32 d, {L, H}
        mov.b32 {L, H}, xh; add.f16 L, L, H; mov.b32 d, {H, L}
    """,
    "bf16x2": """
        <add|sub|mul|min|max>.bf16x2 d, xb, yb
        fma.rn<|.relu>.bf16x2 d, xb, yb, zb
        <neg|tanh.approx|ex2.approx.ftz>.bf16x2 d, xb
        cvt.<rn|rz|rn.satfinite>.bf16x2.f32 d, x, y
        cvt.<rn|rm>.bf16.f32 L, x; cvt.rn.bf16.f16 H, a16; mov.b32 d, {L, H}
    """,
}


def _alternatives(pattern):
    choice = re.search("<(.*?)>", pattern)
    if not choice:
        return [pattern]
    return [case for one in choice[1].split("|") for case in _alternatives(pattern.replace(choice[0], one, 1))]


def _inline(text, result):
    types = {name: type for type, names in OPERANDS.items() for name in names}
    word = r"(?<![.\w])\w+\b"
    names = ["d", *dict.fromkeys(name for name in re.findall(word, text) if name in types)]
    body = re.sub(word, lambda name: f"${names.index(name[0])}" if name[0] in names else name[0], text)
    asm = f"{{ .reg .pred P, Q; .reg .b16 H, L; {body}; }}"
    constraints = ",".join([f"=&{_CONSTRAINTS[result]}", *(_CONSTRAINTS[types[name]] for name in names[1:])])
    dtype = _STORED_AS.get(result, result)
    return f"tl.inline_asm_elementwise({asm!r}, {constraints!r}, [{', '.join(names[1:])}], tl.{dtype}, True, 1)"


# Each of these maps a case's name to its expression and the type of its result.


def ptx_cases():
    lines = [(line.strip(), result) for result, text in PTX.items() for line in text.strip().splitlines()]
    return {text: (_inline(text, result), result) for line, result in lines for text in _alternatives(line)}


def libdevice_cases():
    def operand(dtype, index, among_floats):
        name = "n" if among_floats and dtype.is_int() else OPERANDS[dtype.name.removeprefix("u")][index]
        return f"{name}.to(tl.{dtype})" if dtype.is_int_unsigned() else name

    cases = {}
    for name, function in functions_of(cuda).items():
        for dtypes, (symbol, result) in overloads_of(function).items():
            among_floats = any(dtype.is_floating() for dtype in dtypes)
            operands = ", ".join(operand(dtype, index, among_floats) for index, dtype in enumerate(dtypes))
            cases[symbol] = f"libdevice.{name}({operands})", result.name
    return cases


def operator_cases():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    patterns = ["<x|x64|x.to(tl.float16)|x.to(tl.bfloat16)>.to(T)", "a64.to(T) <//|%> n.to(T)"]
    return {
        text: (text, type)
        for type in integers
        for pattern in patterns
        for text in _alternatives(pattern.replace("T", f"tl.{type}"))
    }


def run(cases, operands, device="cpu"):
    results = evaluate({text: _STORED_AS.get(type, type) for text, type in cases.values()}, device, **operands)
    return {name: results[text] for name, (text, _) in cases.items()}


def load():
    """The operands, and the results by the name of the case."""
    with np.load(RECORD) as record:
        arrays = {name: row.astype(f"u{type[-1]}").view(type) for name, type, row in zip(*record.values(), strict=True)}
    return {name: arrays.pop(name) for names in OPERANDS.values() for name in names}, arrays


def _make_operands():
    random = np.random.default_rng(0)

    def fill(special, ordinary, index):
        # The first lanes pair each special value with itself, or zero with its negative; the rest pair them by chance.
        lanes = np.concatenate([special, ordinary])[:LANES]
        if index:
            lanes[:2], lanes[6:] = lanes[1::-1].copy(), random.permutation(np.concatenate([lanes[:4], lanes[10:]]))
        return lanes

    def floats(type, index):
        limits = np.finfo(type)
        special = [0, -0.0, np.nan, np.inf, -np.inf, 1, -1, 0.5, -0.5, 1.5, 2, -2, 2.5, -3, 300, -300, 7e4, -7e4, 3e9]
        special += [
            -3e9,
            5e9,
            1e19,
            -1e19,
            2e19,
            limits.max,
            -limits.max,
            limits.tiny,
            limits.tiny / 4,
            -limits.tiny / 8,
        ]
        special += [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1e-7, -130]
        with np.errstate(over="ignore"):
            return fill(special, random.normal(size=LANES) * 2.0 ** random.integers(-3, 4, LANES), index).astype(type)

    def integers(type, index):
        limits = np.iinfo(type)
        special = np.array([0, 1, -1, limits.min, limits.max, limits.min, 255, -128, 128, 2], type)
        ordinary = random.integers(limits.min, limits.max, LANES, type) >> random.choice(
            np.array([0, 0, 9], type), LANES
        )
        return fill(special, ordinary, index)

    def pairs(halves):
        return np.stack([halves, halves[::-1]], axis=1).view(np.int32).ravel()

    makers = {
        **{name: lambda index, name=name: integers(np.dtype(name), index) for name in ("int16", "int32", "int64")},
        "fp32": lambda index: floats(np.float32, index),
        "fp64": lambda index: floats(np.float64, index),
        "f16x2": lambda index: pairs(floats(np.float16, index)),
        "bf16x2": lambda index: pairs((floats(np.float32, index).view(np.uint32) >> 16).astype(np.uint16)),
    }
    operands = {name: makers[type](index) for type, names in OPERANDS.items() for index, name in enumerate(names)}
    small = np.array([0, 0, 0, -1, 0, 0, 0, 0, 31, 32, 33, 64, 257, -2, *random.integers(0, 36, LANES - 14)], np.int32)
    return operands | {"n": small, "m": random.permutation(small)}


def _record(file):
    operands = _make_operands()
    arrays = dict(operands)
    for name, case in (ptx_cases() | libdevice_cases() | operator_cases()).items():
        try:
            arrays |= run({name: case}, operands, "cuda")
        except Exception as error:
            print(f"not recorded: {name}: {str(error)[-200:]}")
    np.savez_compressed(
        file,
        names=np.array(list(arrays)),
        types=np.array([array.dtype.str for array in arrays.values()]),
        bits=np.array([array.view(f"u{array.itemsize}") for array in arrays.values()], np.uint64),
    )


if __name__ == "__main__":
    _record(sys.argv[1])
