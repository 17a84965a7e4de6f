"""Follows one stored element back to the loads that it was computed from, and words each line on the way.

A NaN is followed along one path, through as many passes of a loop as it takes, to the operation that made it. Of the
other values, each line is shown once. A reduction or a product is followed through its most telling term. Integers
are shown where they are used, and followed only from loads.
"""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

from triton_san.diagnosis.dataflow import Computed
from triton_san.diagnosis.facts import LaunchFacts, lane_name
from triton_san.diagnosis.source import frames_of
from triton_san.ir.core import Stack, Value, under_views
from triton_san.ir.traits import OPERATIONS, Role
from triton_san.report.finding import Frame, TrailStep

Element = tuple[Computed, int]  # a value and a lane of it
Operand = tuple[Value, Element]  # as its user names it, and the element under any changes of shape

_MOST_STEPS, _MOST_SEARCHED, _SOURCES_NAMED = 48, 50_000, 4
_PADDING_DEPTH = 5  # operations
_REDUCING = ("tile.reduce", "tile.scan")
_TARGET = re.compile(r"\s*(\w+)\s*(?::[^=]*)?(?:[-+*/%&|^]|//|<<|>>)?=(?!=)")
_LITERALS = ("arith.constant", "tile.make_range", "san.table", "ub.poison")


def _number(element: Element) -> float:
    return element[0].number(element[1])


def _shown(number: float) -> str:
    return f"{number:.7g}".replace("nan", "NaN") if isinstance(number, float) else str(number)


def _weight(number: float) -> tuple[bool, float]:
    return math.isnan(number), 0 if math.isnan(number) else abs(number)


def _operand(user: Computed, value: Value, lane: int) -> Operand:
    return value, user.inputs[value].source(lane)


def _inputs_combined(computed: Computed, lane: int) -> list[Operand]:
    """Returns what a reduction or a scan combines into one lane."""
    assert computed.op
    op = computed.op
    source, axis = op.operands[op.results.index(computed.value)], op.attributes["axis"]
    extent, inner = source.type.shape[axis], math.prod(source.type.shape[axis + 1 :])
    positions = range(extent)
    if op.name == "tile.scan":
        own = lane // inner % extent
        positions = positions[own:] if op.attributes.get("reverse") else positions[: own + 1]
        lane = lane // inner // extent * inner + lane % inner
    return [_operand(computed, source, (lane // inner * extent + at) * inner + lane % inner) for at in positions]


def _combined(computed: Computed, lane: int) -> tuple[list[Operand], str]:
    """Chooses the input that is the result, as for a maximum, or else the largest."""
    result, numbers = computed.number(lane), {one: _number(one[1]) for one in _inputs_combined(computed, lane)}
    chosen = max(numbers, key=lambda one: (numbers[one] == result, *_weight(numbers[one])))
    alike = f", all {_shown(numbers[chosen])}" if len(set(map(_shown, numbers.values()))) == 1 else ""
    return [chosen], f"over {len(_inputs_combined(computed, lane))} values{alike}"


def _multiplied(computed: Computed, lane: int) -> tuple[list[Operand], str]:
    assert computed.op
    left, right, accumulator = computed.op.operands
    (rows, columns), depth = computed.value.type.shape[-2:], left.type.shape[-1]
    row, column = divmod(lane, columns)
    terms = [
        [
            _operand(computed, left, row * depth + k),
            _operand(computed, right, (row // rows * depth + k) * columns + column),
        ]
        for k in range(depth)
    ]
    largest = max(terms, key=lambda term: _weight(_number(term[0][1]) * _number(term[1][1])))
    return [_operand(computed, accumulator, lane), *largest], f"over {depth} products"


def _operands(element: Element) -> tuple[list[Operand], str]:
    """Returns what an element was computed from, and a remark on how."""
    computed, lane = element
    if not (op := computed.op):
        return [], ""
    if op.name == "san.access":
        names = () if computed.is_active(lane) else ("mask", "other")
        return [_operand(computed, op.named[name], lane) for name in names if name in op.named], ""
    if op.name == "arith.select":
        condition = _operand(computed, op.operands[0], lane)
        return [_operand(computed, op.operands[1 if _number(condition[1]) else 2], lane), condition], ""
    if op.name in _REDUCING:
        return _combined(computed, lane)
    if op.name == "tile.dot":
        return _multiplied(computed, lane)
    if OPERATIONS[op.name].role is Role.ELEMENTWISE:
        return [_operand(computed, value, lane) for value in op.operands if not value.type.is_pointer], ""
    # It moves lanes by their values, so any lane that has this value will do.
    wanted, alike = (
        _shown(_number(element)),
        [one for one in op.inputs if one.type.element == computed.value.type.element],
    )
    candidates = (_operand(computed, value, one) for value in alike for one in (lane, *range(value.type.lanes)))
    return list(filter(None, [next((one for one in candidates if _shown(_number(one[1])) == wanted), None)])), ""


def _is_padding(element: Element, depth: int = _PADDING_DEPTH) -> bool:
    """Whether an element is, or is plain arithmetic on, a lane that a load's mask turned off."""
    computed, lane = element
    if computed.addresses:
        return not computed.is_active(lane)
    if not (depth and computed.op and OPERATIONS[computed.op.name].role is Role.ELEMENTWISE):
        return False
    return any(_is_padding(source, depth - 1) for _, source in _operands(element)[0])


def _own_stack(computed: Computed) -> Stack:
    """Without the frames of functions such as `tl.sum`."""
    stack = computed.op.stack if computed.op and computed.op.name not in _LITERALS else ()
    return tuple(dropwhile(lambda frame: "/triton/language/" in frame.file, stack))


def _carried_name(value: Value) -> str | None:
    """The variable in which a loop carries a value."""
    value = under_views(value)
    if loop := value.made_by("scf.for"):  # its results all have the last one's name
        return loop.regions[0][0].arguments[1 + loop.results.index(value)].name
    return None if value.op else value.name


def _line_of(computed: Computed) -> Hashable:
    return tuple((frame.file, frame.line) for frame in _own_stack(computed))


def _path_of_nan(start: Element, birth: Frame | None) -> dict[Element, Element]:
    """Maps each element to the next on a way to where the NaN was made: at `birth`, if any way leads there."""
    users: dict[Element, Element | None] = {start: None}
    pending, end = [start], None
    while pending and len(users) < _MOST_SEARCHED:
        element = pending.pop()
        sources = [source for _, source in _operands(element)[0] if math.isnan(_number(source))]
        place = [(frame.file, frame.line) for frame in _own_stack(element[0])[:1]]
        if not sources and (not birth or place == [(birth.file, birth.line)]):
            end = element
            break
        end = end or (None if sources else element)
        for source in reversed(sources):
            if source not in users:
                users[source] = element
                pending.append(source)
    path = [end or start]
    while user := users[path[-1]]:
        path.append(user)
    return dict(pairwise(reversed(path)))


@dataclass
class _Line:
    """One execution of a line, by the element that it gives to the line after it."""

    element: Element
    remarks: dict[str, None] = field(default_factory=dict)
    sources: dict[str, None] = field(default_factory=dict)
    passes_on: bool = False


class _Follower:
    def __init__(self, launch: LaunchFacts) -> None:
        self._launch = launch
        self._lines: dict[Hashable, _Line] = {}
        self._path: dict[Element, Element] = {}

    def _frame(self, computed: Computed) -> Frame:
        return frames_of(_own_stack(computed)[:1], self._launch.kernel.functions)[0]

    def _name(self, element: Element, used_as: Value | None = None) -> str:
        computed, lane = element
        target = _TARGET.match(self._frame(computed).source) if _own_stack(computed) else None
        carried = used_as and _carried_name(used_as)
        name = (
            carried
            or (target and target[1])
            or (computed.value.name if _own_stack(computed) or not computed.op else "")
        )
        shape = computed.value.type.shape
        index = f"[{lane_name(lane, shape).strip('[]')}]" if shape and name and _own_stack(computed) else ""
        return f"{name}{index} = " * bool(name) + _shown(_number(element))

    def _place(self, access: Computed, lane: int) -> str:
        address = access.address(lane)
        tensors = [tensor for tensor in self._launch.tensors if address in tensor.storage]
        pointer = access.op and access.op.named["pointer"]
        while pointer and pointer.op and pointer.op.operands:
            pointer = pointer.op.operands[0]
        named = [tensor for tensor in tensors if pointer and tensor.name == pointer.name] or tensors
        return named[0].element_at(address) if named else "outside every argument"

    def _telling(self, element: Element, operands: Sequence[Operand]) -> list[Operand]:
        """Of a NaN or an infinity that was only passed on, the operand that had it, and whatever chose that."""
        if element in self._path:
            kept = [one for one in operands if one[1] == self._path[element]][:1]
        else:
            kept = [one for one in operands if math.isinf(_number(element)) and math.isinf(_number(one[1]))]
        choosers = [one for one in operands if one[0].type.bits == 1]
        return [*kept, *choosers] if kept else list(operands)

    def _boundary(self, line: _Line, operands: Sequence[Operand], user: Computed) -> Iterator[Element]:
        """Goes through the operations of one line, and yields the elements that it takes from other lines."""
        pending, seen = deque(operands), set()
        while pending:
            used_as, element = pending.popleft()
            computed, lane = element
            if element in seen:
                continue
            seen.add(element)
            if not _own_stack(computed):
                if not computed.op or _carried_name(used_as):
                    line.sources[self._name(element, used_as)] = None
            elif (_line_of(computed), computed.passes) != (_line_of(user), user.passes):
                line.sources[self._name(element, used_as)] = None
                line.passes_on |= math.isnan(_number(element))
                yield element
            else:
                inner, remark = _operands(element)
                if computed.addresses:
                    remark = f"loads {self._place(computed, lane)}" if computed.is_active(lane) else "masked off"
                    remark += f" ({_shown(_number(element))})" if _number(element) != _number(line.element) else ""
                elif computed.op and computed.op.name in _REDUCING:
                    padding = sum(_is_padding(source) for _, source in _inputs_combined(computed, lane))
                    remark += f", {padding} of them from masked-off lanes" if padding else ""
                line.remarks |= {remark: None} if remark else {}
                pending += self._telling(element, inner)

    def follow(self, store: Computed, lane: int, birth: Frame | None) -> list[TrailStep]:
        stored = _operand(store, store.value, lane)
        self._path = _path_of_nan(stored[1], birth) if math.isnan(_number(stored[1])) else {}
        on_path = {*self._path, *self._path.values()}
        first = self._lines[_line_of(store)] = _Line((store, lane))
        pending = deque(self._boundary(first, [stored], store))
        while pending:
            element = pending.popleft()
            computed, type = element[0], element[0].value.type
            is_index = type.is_integer and type.bits > 1 and store.value.type.is_float and not computed.addresses
            is_new = _line_of(computed) not in self._lines and len(self._lines) < _MOST_STEPS and not is_index
            if is_new or element in on_path:
                line = self._lines[_line_of(computed)] = _Line(element)
                for source in self._boundary(line, [(computed.value, element)], computed):
                    (pending.append if math.isfinite(_number(source)) else pending.appendleft)(source)
        start = f"{self._place(store, lane)} = {_shown(_number(stored[1]))}"
        others = sorted((one for one in self._lines.values() if one is not first), key=lambda one: -one.element[0].time)
        return [self._step(first, start), *(self._step(line, self._name(line.element)) for line in others)]

    def _step(self, line: _Line, subject: str) -> TrailStep:
        computed, sources = line.element[0], list(line.sources)
        listed = ", ".join(sources[:_SOURCES_NAMED]) + ", ..." * (len(sources) > _SOURCES_NAMED)
        parts = [subject, *line.remarks, *([f"from {listed}"] if sources else [])]
        when = f" (pass {'.'.join(map(str, computed.passes))})" if computed.passes else ""
        return TrailStep(self._frame(computed), ", ".join(parts) + when, line.passes_on)


def follow_back(launch: LaunchFacts, store: Computed, lane: int, birth: Frame | None = None) -> list[TrailStep]:
    """Returns the store's line and then those before it, latest first. `birth` is where a NaN is known to be made."""
    return _Follower(launch).follow(store, lane, birth) if _own_stack(store) else []
