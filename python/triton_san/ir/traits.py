"""The table of operations: what each one is, and what analyses may assume of it.

`arith.*`, `math.*`, `scf.*` and `cf.*` mean what they do in MLIR, and `tile.*` what `tt.*` does in Triton's dialect.
`san.*` are ours. The verifier refuses an operation that isn't listed.
"""

from dataclasses import dataclass
from enum import Enum, Flag, auto


class Role(Enum):
    ELEMENTWISE = auto()  # a lane of its result depends only on that lane of its operands
    VIEW = auto()  # its lanes are chosen by their numbers alone
    MIXING = auto()  # a lane of its result may depend on any lane of its operands
    QUERY = auto()  # it gives something that the launch, the kernel's data or the runtime holds
    EFFECT = auto()  # it acts outside the program's values, and so runs in order
    CLAIM = auto()  # it states something about values. Only a check gives it any code
    CONTROL = auto()  # it runs its regions, and values pass into and out of them
    TERMINATOR = auto()  # it ends a block


class Trait(Flag):
    NONE = 0
    WRAPS = auto()  # signed arithmetic whose result may not fit
    PASSES_WRAP = auto()  # an operand that has wrapped shows in the result
    SAME_NUMBER = auto()  # on integers and pointers, it changes only the type
    DIVIDES = auto()  # an integer division by its second operand
    KEEPS_ORIGIN = auto()  # the result points into the tensor of its first operand
    MOVES_LANES = auto()  # each lane of the result is some lane of an operand
    ADDRESSING = auto()  # an access takes it apart, instead of computing it lane by lane
    VARIES = auto()  # the same operands may give another result the next time


@dataclass(frozen=True)
class Traits:
    role: Role
    operands: int | None  # None for any number
    flags: Trait = Trait.NONE
    cost: int = 1  # of computing a lane again, in additions


def _family(dialect: str, names: str, traits: Traits) -> dict[str, Traits]:
    return {f"{dialect}.{name}": traits for name in names.split()}


def _each_lane(operands: int | None, flags: Trait = Trait.NONE, cost: int = 1) -> Traits:
    return Traits(Role.ELEMENTWISE, operands, flags, cost)


_LINEAR = Trait.PASSES_WRAP | Trait.ADDRESSING
_SLOW = 8

OPERATIONS: dict[str, Traits] = {
    # Constants. An `arith.constant` has the bits `value` in every lane, and a `san.table` a tuple of them.
    "arith.constant": _each_lane(0, cost=0),
    "ub.poison": _each_lane(0),
    "tile.make_range": Traits(Role.VIEW, 0, cost=0),
    "san.table": Traits(Role.QUERY, 0),
    # Integers and pointers
    **_family("arith", "addi subi muli", _each_lane(2, Trait.WRAPS | _LINEAR)),
    **_family("arith", "divui remsi remui", _each_lane(2, Trait.DIVIDES, _SLOW)),
    "arith.divsi": _each_lane(2, Trait.DIVIDES | Trait.PASSES_WRAP, _SLOW),
    **_family("arith", "minsi maxsi", _each_lane(2, Trait.PASSES_WRAP)),
    **_family("arith", "andi cmpi", _each_lane(2, Trait.ADDRESSING)),
    **_family("arith", "ori xori minui maxui shrsi shrui", _each_lane(2)),
    "arith.shli": _each_lane(2, Trait.WRAPS | Trait.PASSES_WRAP),
    "tile.mulhiui": _each_lane(2),
    "math.absi": _each_lane(1, Trait.PASSES_WRAP),
    "tile.addptr": _each_lane(2, Trait.KEEPS_ORIGIN | _LINEAR),
    "arith.select": _each_lane(3, Trait.MOVES_LANES),
    # Conversions. `san.widen` and `san.narrow` are the steps between floats that need no call.
    "arith.extsi": _each_lane(1, Trait.SAME_NUMBER | Trait.ADDRESSING),
    "arith.bitcast": _each_lane(1, cost=0),
    "tile.bitcast": _each_lane(1, Trait.SAME_NUMBER | Trait.KEEPS_ORIGIN | Trait.ADDRESSING, cost=0),
    **_family("tile", "int_to_ptr ptr_to_int", _each_lane(1, Trait.SAME_NUMBER)),
    **_family("arith", "extui trunci extf truncf sitofp uitofp fptosi fptoui", _each_lane(1)),
    "tile.fp_to_fp": _each_lane(1),
    **_family("san", "widen narrow", _each_lane(1)),
    # Floats
    **_family("arith", "addf subf mulf remf minnumf maxnumf minimumf maximumf cmpf", _each_lane(2)),
    "arith.divf": _each_lane(2, cost=_SLOW),
    **_family("tile", "precise_divf approx_divf", _each_lane(2)),
    "arith.negf": _each_lane(1),
    **_family("math", "absf floor ceil rsqrt exp exp2 log log2 sin cos erf", _each_lane(1)),
    "math.sqrt": _each_lane(1, cost=_SLOW),
    "tile.precise_sqrt": _each_lane(1),
    "math.fma": _each_lane(3),
    "tile.clampf": _each_lane(3),
    # Calls: of a library's `symbol`, of the runtime's function `name`, and of PTX
    "tile.extern_elementwise": _each_lane(None),
    "san.function": _each_lane(None),
    "san.follow": _each_lane(None),  # see analysis/specials.py
    "tile.elementwise_inline_asm": _each_lane(None, Trait.VARIES),
    "tile.map_elementwise": _each_lane(None),
    # Every change of shape. `bits` is a `views.View`.
    "san.view": Traits(Role.VIEW, 1, Trait.MOVES_LANES | _LINEAR, cost=0),
    # Across lanes
    **_family("tile", "reduce scan histogram dot_scaled", Traits(Role.MIXING, None)),
    "tile.gather": Traits(Role.MIXING, 2, Trait.MOVES_LANES),
    "tile.dot": Traits(Role.MIXING, 3),
    "san.dot": Traits(Role.MIXING, 3),  # on f32, f64 or i32 alone, by the runtime's `routine` with more `words`
    "san.taint_dot": Traits(Role.MIXING, 4),
    # The launch. `san.trace` is null unless its operand has wrapped; see analysis/wraps.py.
    **_family("tile", "get_program_id get_num_programs", Traits(Role.QUERY, 0)),
    "san.clock": Traits(Role.QUERY, 0, Trait.VARIES),
    "san.trace": Traits(Role.QUERY, 1),
    "san.trace_across": Traits(Role.QUERY, None),  # the same for the `original` reduction, scan or gather
    # Every load, store and atomic. Its operands are named: `pointer`, and as needed `mask`, `value`, `expected` and
    # `other`. Its attributes are `operation`, `order`, `scope` and `volatile`. Checks may add to its `facts`,
    # and set some of its `SiteTraits` in `traits`.
    "san.access": Traits(Role.EFFECT, 0, Trait.VARIES),
    "san.barrier": Traits(Role.EFFECT, 0),
    "tile.print": Traits(Role.EFFECT, None),
    **_family("san", "print notify", Traits(Role.EFFECT, None)),
    "san.lines": Traits(Role.EFFECT, 0),  # the block stands for these `lines`, each a file and a number
    "san.variable": Traits(Role.EFFECT, 1),
    # A `san.hint` has the name of a `hint`, such as "multiple_of", and its `claims`, one for each axis.
    "tile.assert": Traits(Role.CLAIM, 1),
    **_family("san", "assume hint", Traits(Role.CLAIM, 1)),
    # A program's own buffers; see frontends/buffers/. A read has the value, and flags for the lanes that were written.
    # A scatter's operands are named. A shadow is zeroed memory in which a check's calls keep their state.
    "san.buffer_read": _each_lane(2, cost=0),
    "san.scatter": Traits(Role.MIXING, 0),
    "san.shadow": Traits(Role.QUERY, 0, Trait.VARIES),
    **_family("san", "buffer_index buffer_touch buffer_barrier", Traits(Role.CLAIM, None)),
    # Zeroed memory that partitions share. A peek takes it and a tile of starts, and gives the run of lanes at each. A
    # poke has a value too, and skips the negative starts.
    "san.memory": Traits(Role.MIXING, 0, Trait.VARIES),
    "san.peek": Traits(Role.MIXING, 2, Trait.VARIES),
    "san.poke": Traits(Role.EFFECT, 3),
    # An `event` of `abi.Async`. The first operand says whether it happens.
    "san.async": Traits(Role.EFFECT, None),
    # A `san.descriptor` says that one is made, or stands before the access that it serves: its `event` is "made",
    # "loaded" or "stored". Its operands are the shape, the strides, and the base or the offsets. It has the `size` of
    # an element, and a `block`.
    "san.descriptor": Traits(Role.CLAIM, None),
    # A `san.call` holds its own copy of a function, which leaves by `san.return`.
    **_family("scf", "for while", Traits(Role.CONTROL, None)),
    "scf.if": Traits(Role.CONTROL, 1),
    "san.call": Traits(Role.CONTROL, 0),
    "san.fork": Traits(Role.CONTROL, 0),  # starts its region as a partition, which runs until a JOIN
    **_family("scf", "yield condition", Traits(Role.TERMINATOR, None)),
    **_family("cf", "br cond_br", Traits(Role.TERMINATOR, None)),
    **_family("tile", "return reduce.return scan.return map_elementwise.return", Traits(Role.TERMINATOR, None)),
    "san.return": Traits(Role.TERMINATOR, None),
}


def names_of(wanted: Role | Trait) -> tuple[str, ...]:
    """The operations that have a role, or any of some traits."""
    return tuple(
        name
        for name, traits in OPERATIONS.items()
        if (traits.role is wanted if isinstance(wanted, Role) else traits.flags & wanted)
    )


CONTROL = names_of(Role.CONTROL)
