"""Follows the lanes that a load masked off, as far as the reductions that they enter.

Each value on such a path gets a companion that flags its padding. A reduction whose identity is known gets the
attribute `unpadded`: for each lane of its result, whether all the padding that went into it was that identity.
"""

import re
from enum import Enum, auto
from functools import reduce

from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.ir.core import FLOAT_PREDICATES, PREDICATES, Builder, Kernel, Op, Value, constant_of, under_views, walk
from triton_san.ir.traits import Role, names_of
from triton_san.ir.types import Type
from triton_san.ir.views import broadcast

_ELEMENTWISE = names_of(Role.ELEMENTWISE)
_AS_GOOD_AS_INFINITE = 1e4  # kernels write -1e4, -1e9 or the type's lowest number for minus infinity
_DEEPEST = 6


class _Fold(Enum):
    SUM = auto()
    PRODUCT = auto()
    MAXIMUM = auto()
    MINIMUM = auto()


_FOLDS = {
    r"arith\.(add[fi]|sub[fi]|ori|xori|maxui)": _Fold.SUM,  # by its identity, which is 0
    r"arith\.mul[fi]": _Fold.PRODUCT,
    r"arith\.max(si|numf|imumf)": _Fold.MAXIMUM,
    r"arith\.min(si|numf|imumf)": _Fold.MINIMUM,
}


def _fold_of(op: Op) -> _Fold | None:
    return next((fold for names, fold in _FOLDS.items() if re.fullmatch(names, op.name)), None)


def _fold_of_reduction(op: Op) -> _Fold | None:
    """Of its first operand. An argmax or an argmin is known by how it compares."""
    block = op.regions[0][0]
    pair = block.arguments[:: len(op.operands)]
    if (last := block.ops[-1].operands[:1]) and last[0].op and set(last[0].op.operands) == set(pair):
        return _fold_of(last[0].op)
    for test in block.ops:
        if test.name in ("arith.cmpf", "arith.cmpi") and test.operands == pair:
            predicate = (FLOAT_PREDICATES if test.name == "arith.cmpf" else PREDICATES)[test.attributes["predicate"]]
            if fold := {"ogt": _Fold.MAXIMUM, "sgt": _Fold.MAXIMUM, "olt": _Fold.MINIMUM, "slt": _Fold.MINIMUM}.get(
                predicate
            ):
                return fold
    return None


def _is_magnitude(value: Value, senders: dict[Value, list[Value]], depth: int = 0) -> bool:
    """Whether no lane can be negative, so that 0 does for the identity of a maximum."""
    value = under_views(value)
    if value.made_by("math.absf", "math.absi", "math.exp", "math.exp2") or constant_of(value) == 0:
        return True
    if op := value.made_by("arith.mulf"):
        return op.operands[0] is op.operands[1]
    op = value.made_by("arith.extf", "arith.truncf", "arith.maxnumf", "arith.maximumf", "arith.select")
    sources = op.operands[op.name == "arith.select" :] if op else senders.get(value, [])
    holds = all if value.made_by("arith.select") or not op else any
    return depth < _DEEPEST and bool(sources) and holds(_is_magnitude(one, senders, depth + 1) for one in sources)


def _feeds(op: Op) -> list[Value]:
    if op.name == "arith.select":
        return op.operands[1:]
    if op.name in (*_ELEMENTWISE, "san.view", "tile.dot"):
        return [operand for operand in op.operands if not operand.type.is_pointer]
    return op.operands[:1] if op.name in ("tile.reduce", "tile.scan", "tile.gather") else []


class _Padding(Companions):
    def __init__(self, wanted: set[Value], loaded: set[Value], graph: Graph) -> None:
        super().__init__(wanted)
        self.loaded, self.graph = loaded, graph

    def type_for(self, value: Value) -> Type:
        return value.type.of("i1")

    def get(self, builder: Builder, value: Value) -> Value:
        return self.found[value] if value in self.found else builder.constant(self.type_for(value), 0)

    def before(self, builder: Builder, op: Op) -> None:
        if op.name == "tile.reduce" and op.operands[0] in self.found and (fold := _fold_of_reduction(op)):
            source, axis = op.operands[0], op.attributes["axis"]
            counted = _along(builder, "arith.ori", self._counts(builder, source, fold), axis)
            # A row that is all padding gives more padding, which a later mask may yet drop.
            is_padding = _along(builder, "arith.andi", self.found[source], axis)
            op.attributes["unpadded"] = builder.apply("arith.ori", builder.compare("eq", counted, 0), is_padding)

    def after(self, builder: Builder, op: Op) -> None:
        flags = self._derive(builder, op)
        self.found.update((result, flags) for result in op.results if result in self.wanted)

    def _counts(self, builder: Builder, value: Value, fold: _Fold) -> Value:
        """The lanes of padding that differ from the identity."""
        cast = "arith.extf" if value.type.is_float else "arith.sitofp" if value.type.bits > 1 else "arith.uitofp"
        number = builder.cast(cast, value, "f64" if value.type.bits == 64 else "f32")
        far = _AS_GOOD_AS_INFINITE if value.type.is_float else min(_AS_GOOD_AS_INFINITE, 2.0**value.type.bits / 2 - 1)
        predicate, limit = {
            _Fold.SUM: ("une", 0.0),
            _Fold.PRODUCT: ("une", 1.0),
            _Fold.MAXIMUM: ("ogt", 0.0 if _is_magnitude(value, self.graph.senders) else -far),
            _Fold.MINIMUM: ("olt", far),
        }[fold]
        return builder.apply("arith.andi", self.get(builder, value), builder.compare(predicate, number, limit))

    def _is_data(self, value: Value) -> bool:
        """Whether each lane holds loaded data of its own, unlike a constant or a mean that is spread over a row."""
        return value in self.loaded and under_views(value).type.lanes == value.type.lanes

    def _derive(self, builder: Builder, op: Op) -> Value:
        type, flags = self.type_for(op.result), [self.get(builder, value) for value in _feeds(op)]
        if op.name == "san.access":
            return builder.compare("eq", op.named["mask"], 0)
        if op.name in ("san.view", "tile.gather"):
            return builder.value(op.name, [*flags, *op.operands[1:]], type, **op.attributes)
        if op.name == "tile.reduce":
            return _along(builder, "arith.andi", flags[0], op.attributes["axis"])
        if op.name == "tile.dot":
            return _through_product(builder, *flags)
        if op.name == "arith.select":  # padding that is replaced by a constant is still padding
            yes, no = (flags[side ^ (constant_of(op.operands[1 + side]) is not None)] for side in (0, 1))
            return builder.select(op.operands[0], yes, no)
        fold = _fold_of(op)
        if fold and fold is not _Fold.PRODUCT and all(map(self._is_data, op.operands)):
            # As in an accumulator: padding that is the identity leaves the other operand's data as it is.
            flags = [builder.apply("arith.andi", *flags), *(self._counts(builder, one, fold) for one in op.operands)]
        return reduce(lambda left, right: builder.apply("arith.ori", left, right), flags)


def _along(builder: Builder, combiner: str, flags: Value, axis: int) -> Value:
    shape = flags.type.shape
    return builder.fold(
        "tile.reduce", combiner, flags, flags.type.with_shape(shape[:axis] + shape[axis + 1 :]), axis=axis
    )


def _through_product(builder: Builder, left: Value, right: Value, accumulator: Value) -> Value:
    """The rows and columns of padding in the factors are such in the product."""
    flags, shape = accumulator, accumulator.type.shape
    for factor, axis in ((left, len(shape) - 1), (right, len(shape) - 2)):
        whole = builder.reshape(_along(builder, "arith.andi", factor, axis), (*shape[:axis], 1, *shape[axis + 1 :]))
        flags = builder.apply("arith.ori", flags, builder.view(whole, shape, broadcast(whole.type.shape, shape)))
    return flags


def track_padding(kernel: Kernel) -> None:
    graph = Graph(kernel.body, _feeds)
    loads = [op for op in accesses(kernel.body) if not op.attributes["operation"].writes]
    padded = graph.downstream(op.result for op in loads if "mask" in op.named and not constant_of(op.named["mask"]))
    reduced = graph.upstream(op.operands[0] for op in walk(kernel.body) if op.name == "tile.reduce")
    _Padding(padded & reduced, graph.downstream(op.result for op in loads), graph).add_to(kernel.body)
