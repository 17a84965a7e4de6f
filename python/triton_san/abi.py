"""The data that Python, compiled kernels and the runtime share. Mirrors runtime/abi.h."""

from enum import IntEnum, IntFlag

UNKNOWN_ORIGIN = -1


class Checks(IntEnum):
    NONE = 0
    ADDRESS = 1
    THREAD = 2


class Operation(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC_LOAD = 2
    ATOMIC_STORE = 3
    EXCHANGE = 4
    COMPARE_EXCHANGE = 5
    AND = 6
    OR = 7
    XOR = 8
    ADD = 9
    ADD_HALF = 10
    ADD_BRAIN_FLOAT = 11
    ADD_FLOAT = 12
    MAX = 13
    MIN = 14
    UNSIGNED_MAX = 15
    UNSIGNED_MIN = 16

    @property
    def atomic(self) -> bool:
        return self >= Operation.ATOMIC_LOAD

    @property
    def writes(self) -> bool:
        return self not in (Operation.LOAD, Operation.ATOMIC_LOAD)


class Use(IntFlag):
    READS = 1
    WRITES = 2
    READS_ATOMICALLY = 4
    WRITES_ATOMICALLY = 8
    COUNTS_32 = 16
    COUNTS_64 = 32
    WAITS = 64


class Status(IntEnum):
    CLEAN = 0
    PAUSED = 1
    FAULTY = 2


class Level(IntEnum):
    """How much of x86-64 a CPU has."""

    BASELINE = 0
    AVX2 = 1
    AVX512 = 2


def _prefixed(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names)


_AXIS = ("stride", "offsets", "first", "end", "mask")
_TAINT = ("uniform", "lanes", "size")

ACCESS_FIELDS = (
    *("base", "origin", "origins"),
    *_prefixed("rows", *_AXIS),
    *_prefixed("columns", *_AXIS),
    *("lane_offsets", "lane_mask", "traced_address", "traced_mask", "other", "others", "unwritten"),
    *_prefixed("address_taint", *_TAINT),
    *_prefixed("value_taint", *_TAINT),
)
SITE_FIELDS = ("operation", "rows", "columns", "size", "acquires", "releases", "orders_lanes", "observes", "waited")

# What a compiled kernel exports: its entry and accessors, and the slots for the functions that it imports.
EXPORTS_SYMBOL = "triton_san_exports"
IMPORTS_SYMBOL = "triton_san_imports"
