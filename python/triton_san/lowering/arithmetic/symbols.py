"""The symbols of `tile.extern_elementwise`. AMD's and LLVM's are read as NVIDIA's, which the runtime uses."""

import re

from triton_san.ir.types import Type

_REAL_OPERATIONS = {
    "fabs": ("math.absf", 1),
    "floor": ("math.floor", 1),
    "ceil": ("math.ceil", 1),
    "sqrt": ("math.sqrt", 1),
    "rsqrt": ("math.rsqrt", 1),
    "fmin": ("arith.minnumf", 2),
    "fmax": ("arith.maxnumf", 2),
    "minimum": ("arith.minimumf", 2),
    "maximum": ("arith.maximumf", 2),
    "fdivide": ("arith.divf", 2),
    "fma": ("math.fma", 3),
}
_NEAREST_OPERATIONS = {
    "add": ("arith.addf", 2),
    "sub": ("arith.subf", 2),
    "mul": ("arith.mulf", 2),
    "div": ("arith.divf", 2),
    "sqrt": ("math.sqrt", 1),
}
_INTEGER_OPERATIONS = {
    "{}abs": ("math.absi", 1),
    "{}min": ("arith.minsi", 2),
    "{}max": ("arith.maxsi", 2),
    "u{}min": ("arith.minui", 2),
    "u{}max": ("arith.maxui", 2),
}

# The functions that are one operation, and so fuse with their neighbours: (symbol, type) -> (operation, arity).
OPERATIONS = {
    (f"__nv_{pattern.format(name.format(long))}", element): operation
    for table, pattern, long, element in (
        (_REAL_OPERATIONS, "{}f", "", "f32"),
        (_REAL_OPERATIONS, "{}", "", "f64"),
        (_NEAREST_OPERATIONS, "f{}_rn", "", "f32"),
        (_NEAREST_OPERATIONS, "d{}_rn", "", "f64"),
        (_INTEGER_OPERATIONS, "{}", "", "i32"),
        (_INTEGER_OPERATIONS, "{}", "ll", "i64"),
    )
    for name, operation in table.items()
}
BITCASTS = {
    f"__nv_{source}_as_{result}"
    for pair in (("int", "float"), ("uint", "float"), ("longlong", "double"))
    for source, result in (pair, pair[::-1])
}
COUNTS = ("__nv_clz", "__nv_clzll", "__nv_popc", "__nv_popcll")

# Each finds a function's name without its type. The fast variants are as accurate here as the others.
_SPELLINGS = (
    r"(?:__nv|__triton_hip)_fast_(?!pow)(\w+)f",
    r"__ocml_(?:native_)?(\w+)_f\d+",
    r"__ockl_(\w+)_u\d+",
    r"__triton_hip_(\w+)",
    r"llvm\.nvvm\.(\w+)\.approx(?:\.ftz)?\.(?:f|d|f32)",
    r"llvm\.(?:amdgcn\.(?=exp2))?(\w+)(?:\.(?:b?f|i)\d+)*",
)
# Where NVIDIA's names for 32 and 64 bits are not `name`f and `name`.
_IRREGULAR = {
    **{name: (f"{name}f", f"{name}d") for name in ("isnan", "isinf", "signbit")},
    **{name: (f"cyl_bessel_{name}f", f"cyl_bessel_{name}") for name in ("i0", "i1")},
    **dict.fromkeys(("popcount", "ctpop"), ("popc", "popcll")),
    "isfinite": ("finitef", "isfinited"),
    "clz": ("clz", "clzll"),
    "bitreverse": ("brev", "brevll"),
    "iabs": ("abs", "llabs"),
    "smin": ("min", "llmin"),
    "smax": ("max", "llmax"),
    "umin": ("umin", "ullmin"),
    "umax": ("umax", "ullmax"),
}
_SYNONYMS = {
    "pown": "powi",
    "minnum": "fmin",
    "maxnum": "fmax",
    "fmuladd": "fma",
    "roundeven": "rint",
    "ex2": "exp2",
    "lg2": "log2",
}


def nvidia_name(symbol: str, operand: Type) -> str:
    """libdevice's name for a function whose first operand has the given type."""
    found = next(filter(None, (re.fullmatch(spelling, symbol) for spelling in _SPELLINGS)), None)
    if not found:
        return symbol
    name = _SYNONYMS.get(found[1], found[1])
    return "__nv_" + _IRREGULAR.get(name, (f"{name}f", name))[operand.bits == 64]
