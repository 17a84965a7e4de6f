"""Follows NaNs and infinities from the operations that make them to the stores that they reach.

`mark_scanned` picks the stores that a launch must scan. `prepare_replay` turns the kernel into one that writes
nothing, and in which each float on the way to such a store has a companion: the marks of runtime/checks/births.h.
The runtime derives the marks of arithmetic. Whatever only moves lanes moves their marks in the same way.
"""

import re
from collections.abc import Iterator
from functools import reduce

from triton_san.abi import FloatOpClass, FloatType
from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.ir.core import Builder, Kernel, Op, Value, constant_of, walk
from triton_san.ir.rewrite import rewrite, sum_in_single_precision
from triton_san.ir.traits import Role, names_of
from triton_san.ir.types import Type

_ELEMENTWISE = names_of(Role.ELEMENTWISE)
_COMBINING = ("tile.reduce", "tile.scan", "tile.map_elementwise")
_BITCASTS = ("arith.bitcast", "tile.bitcast")
_KEEPING = ("arith.negf", "arith.extf", "math.absf", "math.floor", "math.ceil")  # special where their operand is
_MAKINGS = {
    **dict.fromkeys(("arith.mulf", "math.fma"), FloatOpClass.PRODUCT),
    **dict.fromkeys(("math.log", "math.log2"), FloatOpClass.LOGARITHM),
    **dict.fromkeys(("arith.truncf", "tile.fp_to_fp", "arith.sitofp", "arith.uitofp"), FloatOpClass.CONVERSION),
    **dict.fromkeys(("arith.minnumf", "arith.maxnumf", "arith.minimumf", "arith.maximumf"), FloatOpClass.CHOICE),
    "tile.clampf": FloatOpClass.CHOICE,
}
# By the symbol of a library's function, or the text of PTX
_SPELLED_MAKINGS = {
    re.compile(r"log|lg2"): FloatOpClass.LOGARITHM,
    re.compile(r"fmin|fmax|minimum|maximum|minnum|maxnum|_as_"): FloatOpClass.CHOICE,
    re.compile(r"^__nv_(fmaf?|[fd]mul)(_|$)"): FloatOpClass.PRODUCT,
}


def _making(op: Op) -> FloatOpClass | None:
    """None unless the runtime derives the marks of this operation."""
    if not any(result.type.is_float for result in op.results) or op.name in (*_KEEPING, *_BITCASTS, *_COMBINING):
        return None
    if op.name == "tile.dot":
        return FloatOpClass.TERM
    if op.name not in _ELEMENTWISE or op.name == "arith.select":
        return None
    if all(constant_of(operand) is not None for operand in op.operands):
        return None
    spelled = op.attributes.get("symbol") or op.attributes.get("asm_string")
    if not spelled:
        return _MAKINGS.get(op.name, FloatOpClass.OTHER)
    if not any(operand.type.is_float for operand in op.operands):
        return None  # it builds floats from their bits
    return next(
        (op_class for pattern, op_class in _SPELLED_MAKINGS.items() if pattern.search(spelled)), FloatOpClass.OTHER
    )


def _float_type(value: Value) -> FloatType:
    return FloatType[value.type.element.upper()]


def _is_number(value: Value) -> bool:
    return not value.type.is_pointer and value.type.bits > 1


def _carried(op: Op) -> list[Value]:
    """Integers carry marks from one bitcast to the next, since tl.sort and tl.flip move floats as bits."""
    if op.name == "san.access":
        return [op.named["other"]] if "other" in op.named else []
    if op.name in (*_COMBINING, "tile.histogram") or not any(map(_is_number, op.results)):
        return []
    operands = {"tile.gather": op.operands[:1], "tile.dot_scaled": op.operands[2:3]}.get(op.name, op.operands)
    if op.name in _BITCASTS:
        return operands
    is_float = any(result.type.is_float for result in op.results)
    return [operand for operand in operands if _is_number(operand) and operand.type.is_float == is_float]


def _returns(op: Op) -> list[Op]:
    return [block.ops[-1] for block in op.regions[0] if not block.ops[-1].successors]


def _arguments(op: Op, slot: int) -> list[Value]:
    """Those of a combiner or a mapped function that stand for one operand."""
    arguments, pack = op.regions[0][0].arguments, op.attributes.get("pack", 1)
    is_map = op.name == "tile.map_elementwise"
    return arguments[slot * pack : (slot + 1) * pack] if is_map else arguments[slot :: len(op.operands)]


def _returned(op: Op, exit: Op, slot: int) -> list[Value]:
    pack = op.attributes.get("pack", 1)
    return exit.operands[slot * pack : (slot + 1) * pack]


def _flow(kernel: Kernel) -> Graph:
    graph = Graph(kernel.body, _carried)
    for op in walk(kernel.body):
        if op.name not in _COMBINING:
            continue
        returned = [[one for exit in _returns(op) for one in _returned(op, exit, i)] for i in range(len(op.results))]
        for result, values in zip(op.results, returned, strict=True):
            graph.connect(result, values)
        for slot, operand in enumerate(op.operands):
            combines = op.name != "tile.map_elementwise"
            for argument in _arguments(op, slot):
                graph.connect(argument, [operand, *returned[slot]] if combines else [operand])
            if combines:
                graph.connect(op.results[slot], [operand])
    return graph


def _stored_float(access: Op) -> Value | None:
    """Triton makes integers of the floats of an atomic maximum or minimum."""
    value = access.named.get("value")
    if value is None or value.type.is_float:
        return value
    cast = value.made_by(*_BITCASTS)
    return cast.operands[0] if cast and cast.operands[0].type.is_float else None


def _makers(kernel: Kernel) -> Iterator[Value]:
    for op in walk(kernel.body):
        if _making(op) not in (None, FloatOpClass.CHOICE):
            yield from op.results


def mark_scanned(kernel: Kernel) -> dict[Op, Value]:
    """Returns the accesses that may write a special value of the kernel's own op_class, and the floats of each."""
    made = _flow(kernel).downstream(_makers(kernel))
    scanned = {
        access: value
        for access in accesses(kernel.body)
        if (value := _stored_float(access)) and (value in made or access.attributes["operation"].adds_floats)
    }
    for access, value in scanned.items():
        access.attributes.setdefault("traits", {})["scanned"] = _float_type(value)
    return scanned


class _Marks(Companions):
    def __init__(self, wanted: set[Value], scanned: dict[Op, Value]) -> None:
        super().__init__(wanted)
        self.wanted: set[Value] = wanted
        self.scanned = scanned
        self.returning: dict[Op, list[Value]] = {}  # what each end of a combiner returns the marks of

    def type_for(self, value: Value) -> Type:
        return value.type.of("i32")

    def get(self, builder: Builder, value: Value) -> Value:
        return self.found[value] if value in self.found else builder.constant(self.type_for(value), 0)

    def before(self, builder: Builder, op: Op) -> None:
        if op in self.scanned:
            marks = self.get(builder, self.scanned[op])
            if taint := op.named.get("value_taint"):  # such a lane has a finding, and a value that no GPU promises
                marks = builder.select(builder.compare("eq", taint, 0), marks, builder.constant(marks.type, 0))
            builder.notify("mark_stored", [marks], [marks.type.lanes])
        elif op in self.returning:
            op.operands += [self.get(builder, value) for value in self.returning[op]]
        elif op.name in _COMBINING and not self.wanted.isdisjoint(op.results):
            self._widen_region(builder, op)

    def _widen_region(self, builder: Builder, op: Op) -> None:
        """The marks go through the same region as the values, which so combine in the same order as they did."""
        block, count = op.regions[0][0], len(op.operands)
        arguments = [_arguments(op, slot) for slot in range(count)]
        inputs = [slot for slot in range(count) if not self.wanted.isdisjoint([op.operands[slot], *arguments[slot]])]
        outputs = [slot for slot, result in enumerate(op.results) if result in self.wanted]
        if op.name != "tile.map_elementwise":
            inputs = outputs = sorted({*inputs, *outputs})
        marks = [[self._new(argument, None) for argument in arguments[slot]] for slot in inputs]
        if op.name == "tile.map_elementwise":
            block.arguments += [mark for group in marks for mark in group]
        else:
            left, right = zip(*arguments, *marks, strict=True)
            block.arguments = [*left, *right]
        op.operands += [self.get(builder, op.operands[slot]) for slot in inputs]
        op.results += [self._new(op.results[slot], op) for slot in outputs]
        for exit in _returns(op):
            self.returning[exit] = [value for slot in outputs for value in _returned(op, exit, slot)]

    def _new(self, value: Value, owner: Op | None) -> Value:
        self.found[value] = Value(self.type_for(value), owner)
        return self.found[value]

    def after(self, builder: Builder, op: Op) -> None:
        for result in op.results if op.name not in _COMBINING else ():
            if result in self.wanted:
                self.found[result] = self._derive(builder, op, result)

    def _derive(self, builder: Builder, op: Op, result: Value) -> Value:
        type, carried = self.type_for(result), [self.get(builder, value) for value in _carried(op)]
        if op.name == "san.access":
            origins = sorted(op.attributes["origins"])
            loaded = self._follow(builder, FloatOpClass.LOAD, result, [], origins=origins)
            return builder.select(op.named["mask"], loaded, *carried) if carried else loaded
        if op.name == "arith.select":
            return builder.select(op.operands[0], *carried)
        if op.name in ("san.view", "tile.gather"):
            return builder.value(op.name, [*carried, *op.operands[1:]], type, **op.attributes)
        if op.name == "tile.dot_scaled" or (op.name in _BITCASTS and result.type.is_float):
            return self._follow(builder, FloatOpClass.CHOICE, result, [(result, carried[0])])
        if (op_class := _making(op)) is None or not result.type.is_float:
            alike = [marks for marks in carried if marks.type == type] or [builder.constant(type, 0)]
            return reduce(lambda left, right: builder.apply("arith.maxui", left, right), alike)
        operands = [(self._as_float(builder, op, value), self.get(builder, value)) for value in op.operands]
        name = op.attributes.get("symbol", op.name)
        return self._follow(builder, op_class, result, [pair for pair in operands if pair[0].type.is_float], name=name)

    @staticmethod
    def _as_float(builder: Builder, op: Op, operand: Value) -> Value:
        if op.name == "tile.dot":
            return builder.cast("arith.extf", operand, "f64" if op.result.type.bits == 64 else "f32")
        if operand.type.is_integer and op.name != "tile.elementwise_inline_asm":
            return builder.cast("arith.uitofp" if op.name == "arith.uitofp" else "arith.sitofp", operand, "f64")
        return operand

    def _follow(
        self,
        builder: Builder,
        op_class: FloatOpClass,
        result: Value,
        operands: list[tuple[Value, Value]],
        **facts: object,
    ) -> Value:
        tiles = [result, *(value for pair in operands for value in pair)]
        words = [op_class, len(operands), *map(_float_type, (result, *tiles[1::2]))]
        if op_class == FloatOpClass.TERM:
            words += [*result.type.shape[-2:], operands[0][0].type.shape[-1]]
        return builder.value("san.follow", tiles, self.type_for(result), words=words, facts=facts)


def prepare_replay(kernel: Kernel) -> None:
    """What a waiting loop saw is in its program's log, so it no longer waits for anything."""
    rewrite(
        kernel.body,
        {"tile.print": lambda builder, op: [], **dict.fromkeys(("tile.reduce", "tile.scan"), sum_in_single_precision)},
    )
    for op in walk(kernel.body):
        op.attributes.pop("progress", None)
        op.attributes.pop("waited", None)
        if op.name == "san.access" and op.attributes["operation"].writes:
            op.attributes.setdefault("traits", {})["replayed"] = 1
    scanned, graph = mark_scanned(kernel), _flow(kernel)
    loaded = [access.result for access in accesses(kernel.body) if access.results and access.result.type.is_float]
    wanted = graph.downstream([*_makers(kernel), *loaded]) & graph.upstream(scanned.values())
    _Marks(wanted, scanned).add_to(kernel.body)
    opening: list[Op] = []
    Builder(opening, kernel.stack).notify("begin_replay", [])
    kernel.body[0].ops[:0] = opening
