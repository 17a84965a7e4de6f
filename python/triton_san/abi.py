"""The one source of the data that Python, compiled kernels and the runtime share.

The build runs this file, which then writes the runtime's `abi.h`. So it imports only the standard library. Every field
of a struct is one 64-bit word. Its C++ type is `i64`, an enum or struct from here, or what `Annotated` says.
"""

import sys
from collections.abc import Iterator
from enum import Enum, IntEnum, IntFlag
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

UNKNOWN_ORIGIN = -1
UNBOUNDED = (1 << 63) - 1
PARTITION_POSITION = 6  # where a program's position holds the number of the partition to run, after the grid
# In place of the byte at which the compiler has put a buffer. With the second, no proxy fence is asked for either.
UNPLACED, NEEDS_NO_FENCE = -1, -2
THREAD_BITS, OWNER_BITS = 12, 5  # see `SiteTraits.owners`
NO_LOOP, NO_PROGRAM = -1, -2  # in place of the site of the loop in which a program stands

# What a compiled kernel exports: its entry and accessors, slots for the functions that it imports, and `Seen` flags.
EXPORTS_SYMBOL = "triton_san_exports"
IMPORTS_SYMBOL = "triton_san_imports"
SEEN_SYMBOL = "triton_san_seen"

Unsigned = Annotated[int, "u64"]
Words = Annotated[int, "const i64 *"]
Bytes = Annotated[int, "const u8 *"]


class Tool(IntFlag):
    """The tools whose checks a kernel is compiled with. It may be both, so test one with `in`."""

    NONE = 0
    ASAN = 1
    TSAN = 2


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
    def adds_floats(self) -> bool:
        return Operation.ADD_HALF <= self <= Operation.ADD_FLOAT

    @property
    def writes(self) -> bool:
        return self not in (Operation.LOAD, Operation.ATOMIC_LOAD)


class Use(IntFlag):
    """What a kernel may do with an argument."""

    READS = 1
    WRITES = 2
    READS_ATOMICALLY = 4
    WRITES_ATOMICALLY = 8
    COUNTS_32 = 16  # an integer add whose result nothing uses
    COUNTS_64 = 32
    WAITS = 64


class Seen(IntFlag):
    """What has happened at a site, for coverage."""

    REACHED = 1
    MASKED_OFF = 2  # some lane of an access was


class Touch(IntEnum):
    """What the threads of a program do to a buffer that they share."""

    READ = 0
    READ_BY_ALL = 1  # any thread may read any lane, as in a matrix product
    WRITE = 2
    UPDATE = 3  # atomically


class Async(IntEnum):
    """What the runtime is told of a program's asynchronous operations and partitions."""

    # On shared or tensor memory, with an address and the bits of it that vary. A TMA load has its barrier too.
    READ = 0
    WRITE = 1
    COPY = 2
    LOAD_TENSOR = 3
    STORE_TENSOR = 4
    MULTIPLY = 5
    ACCUMULATE = 6  # a product's write, where its accumulator is a buffer
    TENSOR_CORE_READ = 7
    TENSOR_CORE_WRITE = 8
    # On groups of those. A wait has how many it may leave pending.
    COMMIT_COPIES = 9
    COMMIT_STORES = 10
    COMMIT_PRODUCTS = 11
    WAIT_FOR_COPIES = 12
    WAIT_FOR_STORES = 13
    WAIT_FOR_PRODUCTS = 14
    # On an mbarrier, with its address and then a count of arrivals or bytes, or a phase. EXPECT has bytes and arrivals.
    INITIALIZE = 15
    EXPECT = 16
    ARRIVE = 17
    DELIVER = 18
    ARRIVE_AFTER_COPIES = 19
    ARRIVE_AFTER_TENSOR_CORE = 20
    WAIT = 21
    # On a named barrier, with its number, the threads that it needs, and those that come. Only MEET waits.
    MEET = 22
    PASS = 23
    # Between proxies
    FENCE_SHARED = 24
    FENCE_GLOBAL = 25
    BEGIN = 26  # the first thing that a program does; without it, the others are ignored
    JOIN = 27  # waits for the partitions that were forked


class Status(IntEnum):
    CLEAN = 0
    PAUSED = 1
    FAULTY = 2


class Level(IntEnum):
    """How much of x86-64 a CPU has."""

    BASELINE = 0
    AVX2 = 1
    AVX512 = 2


class FloatType(IntEnum):
    NONE = 0
    F64 = 1
    F32 = 2
    F16 = 3
    BF16 = 4
    F8E5M2 = 5
    F8E4M3FN = 6
    F8E5M2FNUZ = 7
    F8E4M3FNUZ = 8


class FloatOpClass(IntEnum):
    """How an operation can come by a NaN or an infinity."""

    OTHER = 0
    PRODUCT = 1  # of its first two operands
    LOGARITHM = 2  # that of 0 is no overflow
    CHOICE = 3  # its result is one of its operands
    CONVERSION = 4
    LOAD = 5
    TERM = 6  # a product inside a dot
    SUM = 7  # an addition inside a dot or an atomic


class PrintStyle(IntEnum):
    NOTHING = 0
    SIGNED = 1
    UNSIGNED = 2
    HEXADECIMAL = 3
    DOUBLE = 4
    POINTER = 5


class Urgency(IntEnum):
    """How soon Python must see a record of the tape."""

    VALUE = 0
    LINE = 1  # at once, while a debugger steps
    END = 2  # likewise; it is a program's last
    SHOWN = 3  # whichever program it comes from
    STOP = 4  # at once


class TapeOptions(NamedTuple):
    watched: int  # the program all of whose records are wanted, or NO_PROGRAM
    holds: int  # the other programs' records are kept too, in case they reach a breakpoint
    one_thread: int


class RecordHeader(NamedTuple):
    program: int
    is_marker: int  # or else it is a tile
    bytes: int


class Opcode(IntEnum):
    """What a `Step` does."""

    SCALAR = 0  # leaf `a`; if `b` >= 0, leaf `b` is its Trace or null
    TILE = 1  # likewise, with `detail` bytes an element
    CONSTANT = 2  # `detail`
    RANGE = 3  # `detail` plus the lane
    VIEW = 4  # of step `a`; the table at `detail` says which bit of a lane gives each bit of the source's
    ADD = 5  # `detail` is the site to blame for a wrap, or -1 if wrapping is the point
    SUBTRACT = 6
    MULTIPLY = 7
    SHIFT_LEFT = 8
    ADVANCE = 9  # a pointer, by elements of `detail` bytes
    DIVIDE = 10
    MINIMUM = 11
    MAXIMUM = 12
    SELECT = 13
    SIGN_EXTEND = 14
    AND = 15
    LESS = 16
    LESS_OR_EQUAL = 17
    ABSOLUTE = 18
    # Along an axis of step `a`. The table at `c` has its extent, the lanes inside it, and a detail of each's own.
    REDUCE = 19  # by the opcode `b`, whose `detail` this has
    SCAN = 20  # likewise; the detail is whether it runs backwards
    GATHER = 21  # by the indices of step `b`; the detail is their extent


class Step(NamedTuple):
    """Of an integer expression that the runtime works out. An expression is a count, and then that many steps."""

    opcode: Opcode
    bits: int
    lanes: int
    a: int  # the numbers of earlier steps, or of leaves
    b: int
    c: int
    detail: int


class SiteTraits(NamedTuple):
    """What the runtime knows of a place in the kernel that touches tensors. It sees a tile as rows by columns."""

    operation: Operation = Operation.LOAD
    atomic: int = 0
    writes: int = 0
    lanes: int = 1
    rows: int = 1
    columns: int = 1
    size: int = 1  # bytes in an element
    acquires: int = 0  # between programs, so never with scope="cta"
    releases: int = 0  # likewise
    orders_lanes: int = 0  # is not relaxed. On a scalar, it acts as a barrier inside the program
    shared: int = 0  # a load of a scalar that every lane uses, and so every thread runs
    lead: int = 0  # in a pipelined loop, how many steps early a load is issued; for a write, the most of any load
    observes: int = 0  # an atomic whose result the kernel uses
    waited: int = 0  # a loop's exit depends on it
    scanned: FloatType = FloatType.NONE  # what it writes may hold a NaN or an infinity that the kernel made
    replayed: int = 0  # a write in a replay, which must not run
    sums_floats: int = 0  # an atomic addition whose order is watched
    pending: int = 0  # it is the global side of the asynchronous copy that its partition announced last
    proxied: int = 0  # the copy engine makes it, and no thread
    # For each bit of a thread's number, a field with 1 + the bit of the lane that gives it, or 0. A bit above them is
    # set if there is a layout at all.
    owners: int = 0
    accessor: Annotated[int, "Accessor"] = 0  # under --instrument-all: moves one element, instrumented by LLVM


class Kernel(NamedTuple):
    entry: Annotated[int, "Entry"]
    tool: Tool
    arena_bytes: int
    argument_count: int
    tensor_count: int
    uses: Words  # one for each tensor, then one for pointers of unknown origin
    sites: Annotated[int, "const SiteTraits *"]
    seen: Annotated[int, "u8 *"]  # the `Seen` flags of each site
    traces: Words  # the expressions, and the tables of their views
    cost: int  # a rough count of the lanes that one program computes
    residents: int  # the most programs that the card holds at once; 0 if there is no card
    observes: int  # some site does
    instrumented: int  # every site has an accessor
    scans: int  # some site is scanned
    replays: int  # some site is replayed
    dropping_taints: int  # the bits of the taints that make an address meaningless, so that its lane must not run


class LaunchHeader(NamedTuple):
    """Then come a word for each argument, and a `TensorHeader` for each pointer among them."""

    kernel: Annotated[int, "const Kernel *"]
    x: int
    y: int
    z: int
    chosen: Words = 0  # the numbers of the only programs to run, if not all
    chosen_count: int = 0


class TensorHeader(NamedTuple):
    """Then come an extent and a stride, in elements, for each of the view's axes."""

    storage: Unsigned
    storage_bytes: int  # negative for a pointer that is no tensor
    fill_pattern: Unsigned  # what the bytes that nothing wrote hold
    fill_window: int  # how many aligned bytes must match it; 0 if all are written
    data: Unsigned
    element_size: int
    rank: int


class Axis(NamedTuple):
    """One axis of an access. Position `i` is active if first <= i < end and mask[i]."""

    stride: int = 0
    offsets: Words = 0  # in bytes; replaces the stride
    first: int = 0
    end: int = UNBOUNDED
    mask: Bytes = 0


class Taint(NamedTuple):
    """Which values that must not matter reach each lane, with a bit for each source."""

    uniform: Unsigned = 0
    lanes: Annotated[int, "const void *"] = 0
    size: int = 0


class Access(NamedTuple):
    """The next access. The kernel sets the fields that differ from these defaults, and the runtime resets them.

    A lane's address is base + row offset + column offset + lane offset.
    """

    base: Unsigned = 0
    origin: int = UNKNOWN_ORIGIN
    origins: Annotated[int, "const std::int16_t *"] = 0  # for each lane; replaces the origin
    rows: Axis = Axis()
    columns: Axis = Axis()
    lane_offsets: Words = 0
    lane_mask: Bytes = 0
    traced_address: Annotated[int, "const Trace *"] = 0  # replaces base and offsets
    traced_mask: Annotated[int, "const Trace *"] = 0  # replaces each axis's first and end
    other: Unsigned = 0  # what a masked-off lane loads
    others: Bytes = 0
    flags: Annotated[int, "u8 *"] = 0  # out: the loaded lanes that a check has marked
    address_taint: Taint = Taint()
    value_taint: Taint = Taint()


class Options(NamedTuple):
    threads: int
    shuffles: int
    seed: Unsigned


# The runtime's functions that Python calls, without their prefix: the result's type, and then the parameters'.
FUNCTIONS = {
    "configure": ("void", "const Options *"),
    "launch": ("Status", "const LaunchHeader *"),
    "resume": ("Status",),
    "status": ("Status",),
    "cancel": ("void",),
    "release": ("void",),
    "programs_started": ("i64",),
    "find_standing": ("const char *",),
    "take_faults": ("const char *",),
    "level": ("Level",),
    "find_function": ("void *", "const char *", "Level"),
    "fill_unwritten": ("void", "u8 *", "i64", "u64"),
    "find_unwritten": ("i64", "u64", "i64", "i64", "u64", "i64"),
}


def _is_struct(type: Any) -> bool:
    return hasattr(type, "_fields")


def word_names(struct: Any) -> Iterator[str]:
    """A name for each word of a struct, such as "rows.stride"."""
    for name, type in struct.__annotations__.items():
        yield from (f"{name}.{inner}" for inner in word_names(type)) if _is_struct(type) else [name]


_PROLOGUE = """\
// Written by the build from python/triton_san/abi.py, which explains each field.
#pragma once
#include <cstddef>
#include <cstdint>
#define TRITON_SAN_EXPORT extern "C" __attribute__((visibility("default"), used))
namespace triton_san {
using i64 = std::int64_t;
using u64 = std::uint64_t;
using u32 = std::uint32_t;
using u8 = std::uint8_t;
struct Worker;
struct Trace;
using Accessor = void (*)(void *address, void *value, i64 writes);
using Entry = void (*)(Worker *, const i64 *arguments, u8 *arena, const std::int32_t *position);"""


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


def _declare_fields(struct: Any) -> Iterator[str]:
    for name, type in struct.__annotations__.items():
        spelled = get_args(type)[1] if get_args(type) else "i64" if type is int else type.__name__
        default = struct._field_defaults.get(name)
        yield f"  {spelled} {name}{{{int(default) if isinstance(default, int) and default else ''}}};"


def _declare() -> Iterator[str]:
    yield _PROLOGUE
    for name, value in list(globals().items()):
        if name.isupper() and isinstance(value, int):
            yield f"constexpr i64 k{_camel_case(name)} = {value};"
        elif not isinstance(value, type) or value.__module__ != __name__:
            continue
        elif issubclass(value, Enum):
            members = ", ".join(f"{_camel_case(member)} = {one.value}" for member, one in value.__members__.items())
            yield f"enum {'' if issubclass(value, IntFlag) else 'class '}{name} : i64 {{ {members} }};"
        else:
            yield from (f"struct {name} {{", *_declare_fields(value), "};")
    for name, (result, *parameters) in FUNCTIONS.items():
        yield f"TRITON_SAN_EXPORT {result} triton_san_{name}({', '.join(parameters)});"
    yield "} // namespace triton_san\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(_declare()), encoding="ascii")
