"""Describes an access to the runtime by its rows and columns, which takes far less than a lane at a time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from triton_san import abi
from triton_san.analysis.masks import Condition, conditions
from triton_san.ir.core import PREDICATES, Value
from triton_san.ir.types import BOOL, I64
from triton_san.ir.views import View, bit_count, identity
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.numbers import Number, as_value, is_exactly
from triton_san.lowering.memory.linear import Term, as_sum
from triton_san.lowering.memory.tracing import Expression, may_have_wrapped

_FIELDS = list(abi.word_names(abi.Access))
_LANES = "lane"  # the "axis" of whatever depends on both the row and the column


class AccessWriter:
    """Fills in the runtime's `Access` for one tile of pointers."""

    def __init__(self, function: Function, pointer: Value) -> None:
        self.function, self.builder, self.pointer = function, function.builder, pointer
        self.lanes = pointer.type.lanes
        self.columns = next((extent for extent in reversed(pointer.type.shape) if extent > 1), 1)
        self.rows = self.lanes // self.columns
        self.extents = {"rows": self.rows, "columns": self.columns, _LANES: self.lanes}
        self.limits: dict[str, list[ir.Value]] = defaultdict(list)

    def set(self, field: str, content: Number | StoredTile) -> None:
        address = self.builder.offset(self.function.worker, llvm.I64, _FIELDS.index(field))
        self.builder.write(address, content.pointer if isinstance(content, StoredTile) else as_value(content))

    def _place(self, view: View) -> tuple[str, View]:
        """The axis that a view depends on, and the view as a loop over that axis sees it."""
        column_bits, used = bit_count(self.columns), [bit for bit in view if bit >= 0]
        if all(bit < column_bits for bit in used):
            return "columns", view
        if all(bit >= column_bits for bit in used):
            return "rows", tuple(bit - column_bits if bit >= 0 else bit for bit in view)
        return _LANES, view

    def _steps_along(self, terms: Sequence[Term]) -> str | None:
        """The axis, if the terms are just a multiple of the position along it."""
        if len(terms) != 1 or terms[0].tile:
            return None
        axis, view = self._place(terms[0].view)
        return axis if axis != _LANES and view == identity(self.extents[axis]) else None

    def _set_tile(self, axis: str, name: str, tile: StoredTile) -> None:
        self.set(f"{axis}{'_' if axis == _LANES else '.'}{name}", tile)

    def _offsets(self, lanes: Lanes, term: Term) -> ir.Value:
        view = self._place(term.view)[1]
        narrow = lanes.read(term.tile, view) if term.tile else lanes.lane_numbers(view, 0)
        offsets = self.builder.convert("sext", narrow, llvm.I64)
        return (
            offsets
            if is_exactly(term.scale, 1)
            else self.builder.mul(offsets, self.builder.splat(as_value(term.scale), lanes.width))
        )

    def describe_address(self) -> None:
        function, address = self.function, as_sum(self.function, self.pointer)
        self.set("base", address.constant)
        by_axis = defaultdict(list)
        for term in address.terms:
            by_axis[self._place(term.view)[0]].append(term)
        for axis, terms in by_axis.items():
            if self._steps_along(terms):
                self.set(f"{axis}.stride", terms[0].scale)
                continue
            offsets = function.allocate(I64.with_shape((self.extents[axis],)), temporary=True)
            with function.each_lanes(self.extents[axis], function.target.vector_lanes // 2) as lanes:
                lanes.store(offsets, reduce(self.builder.add, [self._offsets(lanes, term) for term in terms]))
            self._set_tile(axis, "offsets", offsets)

        if (risk := may_have_wrapped(function, [self.pointer])) is not None:
            with function.rarely(risk):
                expression = Expression(function)
                expression.add(self.pointer)
                self.set("traced_address", expression.trace())

    def _add_limit(self, condition: Condition) -> bool:
        """Turns a condition such as `offsets < n` into the first or the end position of an axis, if it can."""
        value, view = condition
        if (scalar := self.function.uniform(value)) is not None:
            self.limits["rows.end"].append(self.builder.select(scalar, llvm.i64(self.rows), llvm.i64(0)))
            return True
        op = value.made_by("arith.cmpi")
        predicate = PREDICATES[op.attributes["predicate"]] if op else ""
        if not op or not predicate.startswith("s"):
            return False
        moving, fixed = (as_sum(self.function, operand).seen_through(view) for operand in op.operands)
        is_below, is_strict = predicate[1] == "l", predicate[2] == "t"
        if fixed.terms:
            moving, fixed, is_below = fixed, moving, not is_below
        axis = self._steps_along(moving.terms)
        if fixed.terms or not axis or not is_exactly(moving.terms[0].scale, 1):
            return False
        limit = as_value(fixed.constant)
        if not is_exactly(moving.constant, 0):
            limit = self.builder.intrinsic("ssub.sat", limit, as_value(moving.constant))
        if is_below != is_strict:
            limit = self.builder.intrinsic("sadd.sat", limit, llvm.i64(1))
        self.limits[f"{axis}.{'end' if is_below else 'first'}"].append(limit)
        return True

    def describe_mask(self, mask: Value | None) -> None:
        function = self.function
        limited, by_axis = [], defaultdict(list)
        for condition in conditions(mask, identity(self.lanes)):
            if self._add_limit(condition):
                limited.append(condition)
            else:
                axis, view = self._place(condition[1])
                by_axis[axis].append((condition[0], view))
        for field, limits in self.limits.items():
            extreme = "smin" if field.endswith("end") else "smax"
            self.set(field, reduce(lambda a, b: self.builder.intrinsic(extreme, a, b), limits))
        for axis, parts in by_axis.items():
            flags = function.allocate(BOOL.with_shape((self.extents[axis],)), temporary=True)
            with function.each_lanes(self.extents[axis]) as lanes:
                lanes.store(flags, reduce(self.builder.and_, [lanes.read(*part) for part in parts]))
            self._set_tile(axis, "mask", flags)

        compared = [
            side
            for value, _ in limited
            if value.op and function.uniform(value) is None
            for side in value.op.operands
            if function.uniform(side) is None
        ]
        if (risk := may_have_wrapped(function, compared)) is not None:
            with function.rarely(risk):
                expression = Expression(function)
                expression.add_conditions(limited, self.lanes)
                self.set("traced_mask", expression.trace())
