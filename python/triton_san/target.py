"""What a kernel is compiled for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from triton_san.abi import Level, Tool

_VECTOR_LANES = {Level.BASELINE: 4, Level.AVX2: 8, Level.AVX512: 16}


class KernelVariant(NamedTuple):
    """What sets one build of a kernel apart from its others. Its `repr` keys the cache, so a new field is safe."""

    unwritten: tuple[int, ...] = ()  # the origins that hold values that nothing wrote
    replay: bool = False  # it runs some programs of a launch again, to find where their NaNs were made


PLAIN = KernelVariant()


class Numerics(NamedTuple):
    """Whose rounding a kernel imitates; see lowering/numerics/."""

    arch: int = 0  # 0 for none: every operation is then correctly rounded
    fuses: bool = True  # a product and a sum become one operation
    fast_math: bool = True  # divisions, roots and exponentials are approximate, as they always are in Triton
    warps: int = 4


EXACT = Numerics()


@dataclass(frozen=True)
class Target:
    tool: Tool
    level: Level
    has_function: Callable[[str], bool]  # whether the runtime has a function, such as "__nv_sinf:f32,f32"
    debug: bool = False  # the kernel's own switch, which turns its assertions on under any tool
    instrument_all: bool = False
    variables: bool = False  # keep named values where a debugger can find them
    variant: KernelVariant = PLAIN
    enabled: tuple[str, ...] = ()  # the kinds that are off by default, and have been asked for
    numerics: Numerics = EXACT

    @property
    def vector_lanes(self) -> int:
        return _VECTOR_LANES[self.level]
