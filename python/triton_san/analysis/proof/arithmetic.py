"""A rule for each operation on integers and flags whose result can be bounded. Any other may give anything."""

from collections.abc import Callable

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.proof.forms import Form, between, choose, define, highest, lane, limits, product
from triton_san.analysis.proof.numbers import Flags, every, least, most, negate, quotient, some, where
from triton_san.analysis.proof.values import (
    Integer,
    Known,
    Path,
    Truth,
    anything,
    fit,
    join_wraps,
    merge,
    only_where,
    type_range,
    unknown,
)
from triton_san.ir.core import PREDICATES, UNSIGNED_ATTRIBUTE, Op, Value
from triton_san.ir.types import Type
from triton_san.ir.views import identity

Rule = Callable[..., Known]  # of the operation, the path to it, and what is known of its operands
RULES: dict[str, Rule] = {}
FLAG_RULES: dict[str, Rule] = {  # for operations whose last operand is a flag
    "arith.andi": lambda op, path, a, b: a & b,
    "arith.ori": lambda op, path, a, b: a | b,
    "arith.xori": lambda op, path, a, b: (a & ~b) | (~a & b),
}


def _rule(*names: str, tables: tuple[dict[str, Rule], ...] = (RULES,)) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for table in tables:
            table.update(dict.fromkeys(names, rule))
        return rule

    return register


def literal(type: Type, bits: int) -> Known:
    if type.is_float or type.bits == 1:
        return None if type.is_float else Truth(bool(bits), not bits)
    half = 1 << type.bits - 1
    number = float((bits + half) % (2 * half) - half)
    return Integer(between(number, number))


RULES["arith.constant"] = lambda op, path: literal(op.result.type, op.attributes["value"])
RULES["san.view"] = FLAG_RULES["san.view"] = lambda op, path, source: source.through(op.attributes["bits"])
RULES["arith.extsi"] = RULES["tile.bitcast"] = RULES["tile.ptr_to_int"] = lambda op, path, source: source
RULES["tile.int_to_ptr"] = lambda op, path, source: Integer(source.form, source.wraps, UNKNOWN_ORIGIN)


@_rule("tile.make_range")
def _range(op: Op, path: Path) -> Integer:
    lanes = op.result.type.lanes
    return Integer(Form(float(op.attributes["start"]), {lane(identity(lanes)): 1.0} if lanes > 1 else {}))


@_rule("arith.addi", "arith.subi", "arith.muli")
def _ring(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type, is_unsigned = op.result.type, UNSIGNED_ATTRIBUTE in op.attributes
    x, y = (a.real(type), b.real(type)) if is_unsigned else (a.form, b.form)
    form = product(x, y, type.lanes) if op.name == "arith.muli" else x + y if op.name == "arith.addi" else x - y
    if is_unsigned:
        return fit(Integer(form), type, path, None)
    return fit(Integer(form, join_wraps(a.wraps, b.wraps)), type, path, op.stack)


@_rule("tile.addptr")
def _advance(op: Op, path: Path, pointer: Integer, offset: Integer) -> Integer:
    if isinstance(offset, Truth):
        return unknown(op.result.type)
    form = pointer.form + offset.form.times(op.result.type.step)
    return fit(Integer(form, join_wraps(pointer.wraps, offset.wraps), pointer.origin), op.result.type, path, None)


def _is_natural(form: Form, path: Path) -> Flags:
    return every(form.low >= 0) or highest(-form, path.facts, 0.0) <= 0


def _divide(x: Form, y: Form, type: Type, path: Path, wants_remainder: bool) -> Form:
    """Signed division. Only a positive divisor gives a bound."""
    low, high = x.range if every(x.low >= 0) else limits(x, path.facts)
    smallest, largest = y.range if every(y.low > 0) else limits(y, path.facts)
    is_positive, smallest, largest = smallest > 0, most(smallest, 1.0), most(largest, 1.0)
    first = quotient(low, where(low < 0, smallest, largest))
    last = quotient(high, where(high < 0, largest, smallest))
    if wants_remainder:
        rest = between(most(least(low, 0.0), 1 - largest), least(most(high, 0.0), largest - 1), type.lanes)
        form = choose(first == last, x - y.times(first), define(rest, y - 1 - rest))
    else:
        form = between(first, last, type.lanes)
        define(form, *only_where((low >= 0) & y.is_point, (x - form.times(smallest),)))
    return form if every(is_positive) else choose(is_positive, form, anything(type))


@_rule("arith.divsi")
def _signed_quotient(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    return Integer(_divide(a.form, b.form, op.result.type, path, False), join_wraps(a.wraps, b.wraps))


@_rule("arith.remsi")
def _signed_remainder(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type = op.result.type
    return Integer(_divide(a.real(type), b.real(type), type, path, True))


@_rule("arith.divui", "arith.remui")
def _unsigned_division(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type, is_remainder = op.result.type, op.name == "arith.remui"
    x, y = a.real(type), b.real(type)
    loose = choose(is_remainder & (y.low > 0), between(0.0, y.high - 1, type.lanes), anything(type))
    return Integer(choose(_is_natural(x, path), _divide(x, y, type, path, is_remainder), loose))


def _smaller(x: Form, y: Form, lanes: int) -> Form:
    gap, loose = x - y, between(least(x.low, y.low), least(x.high, y.high), lanes)
    return choose(gap.high <= 0, x, choose(gap.low >= 0, y, define(loose, x - loose, y - loose)))


def _extreme(name: str, x: Form, y: Form, lanes: int) -> Form:
    return _smaller(x, y, lanes) if name.startswith("arith.min") else -_smaller(-x, -y, lanes)


@_rule("arith.minsi", "arith.maxsi")
def _signed_extreme(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    return Integer(_extreme(op.name, a.form, b.form, op.result.type.lanes), join_wraps(a.wraps, b.wraps))


@_rule("arith.minui", "arith.maxui")
def _unsigned_extreme(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type = op.result.type
    x, y = a.real(type), b.real(type)
    return Integer(choose((x.low >= 0) & (y.low >= 0), _extreme(op.name, x, y, type.lanes), anything(type)))


@_rule("math.absi")
def _absolute(op: Op, path: Path, a: Integer) -> Integer:
    x = a.form
    loose = between(0.0, most(x.high, -x.low), op.result.type.lanes)
    return fit(Integer(choose(x.low >= 0, x, choose(x.high <= 0, -x, loose)), a.wraps), op.result.type, path, op.stack)


@_rule("arith.andi")
def _and(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type = op.result.type
    x, y = a.real(type), b.real(type)
    form = anything(type)
    for one, other in ((x, y), (y, x)):
        bounded = between(0.0, where(other.low >= 0, least(one.high, other.high), one.high), type.lanes)
        form = choose(one.low >= 0, bounded, form)
    for value, mask in ((x, y), (y, x)):
        # Keeping or clearing the low bits is a division.
        if not mask.terms and isinstance(bits := mask.constant, float) and some(value.low >= 0):
            unit = bits + 1 if bits >= 0 else -bits
            if int(unit).bit_count() == 1:
                part = _divide(value, Form(unit), type, path, bits >= 0)
                form = choose(value.low >= 0, part if bits >= 0 else part.times(unit), form)
    return Integer(form)


@_rule("arith.ori", "arith.xori")
def _or(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type = op.result.type
    x, y = a.real(type), b.real(type)
    high = least(x.high + y.high, type_range(type)[1])
    return Integer(choose((x.low >= 0) & (y.low >= 0), between(0.0, high, type.lanes), anything(type)))


@_rule("arith.shli", "arith.shrsi", "arith.shrui")
def _shift(op: Op, path: Path, a: Integer, b: Integer) -> Integer:
    type, amount = op.result.type, b.real(op.result.type)
    is_defined = (amount.low >= 0) & (amount.high < type.bits)
    first, last = (2.0 ** where(is_defined, end, 0.0) for end in amount.range)
    power = between(first, last, type.lanes)
    if op.name == "arith.shli":
        form = choose(is_defined, product(a.form, power, type.lanes), anything(type))
        return fit(Integer(form, join_wraps(a.wraps, b.wraps)), type, path, op.stack)
    x = a.real(type)
    return Integer(choose(is_defined & _is_natural(x, path), _divide(x, power, type, path, False), anything(type)))


@_rule("arith.extui")
def _zero_extend(op: Op, path: Path, a: Integer) -> Integer:
    source = op.operands[0].type
    x = a.real(source)
    return Integer(choose(_is_natural(x, path), x, between(0.0, 2.0**source.bits - 1, source.lanes)))


@_rule("arith.extui", tables=(FLAG_RULES,))
def _count(op: Op, path: Path, flag: Truth) -> Integer:
    return Integer(between(where(flag.may_fail, 0.0, 1.0), where(flag.may_hold, 1.0, 0.0), op.result.type.lanes))


@_rule("arith.trunci")
def _truncate(op: Op, path: Path, a: Integer) -> Known:
    type = op.result.type
    return Truth() if type.bits == 1 else fit(Integer(a.real(op.operands[0].type)), type, path, None)


def _not_negative(form: Form, path: Path) -> Truth:
    opposite = -form - 1
    may_fail = highest(opposite, path.facts, -1.0) >= 0 if path.facts else form.low < 0
    return Truth(form.high >= 0, may_fail, (form,) if form.terms else (), (opposite,) if form.terms else ())


@_rule("arith.cmpi")
def _compare(op: Op, path: Path, a: Integer, b: Integer) -> Truth:
    type, predicate = op.operands[0].type, PREDICATES[op.attributes["predicate"]]
    x, y = a.real(type), b.real(type)
    if predicate in ("eq", "ne"):
        equal = _not_negative(x - y, path) & _not_negative(y - x, path)
        return equal if predicate == "eq" else ~equal
    if predicate[1] == "g":
        x, y = y, x
    truth = _not_negative(y - x - float(predicate[2] == "t"), path)
    if predicate[0] == "s":
        return truth
    # Below a natural number, as unsigned, means natural too.
    truth, is_known = truth & _not_negative(x, path), y.low >= 0
    if_holds, if_fails = only_where(is_known, truth.if_holds), only_where(is_known, truth.if_fails)
    return Truth(truth.may_hold | negate(is_known), truth.may_fail | negate(is_known), if_holds, if_fails)


@_rule("arith.cmpi", tables=(FLAG_RULES,))
def _compare_flags(op: Op, path: Path, a: Truth, b: Truth) -> Truth:
    differ = (a & ~b) | (~a & b)
    return {"eq": ~differ, "ne": differ}.get(PREDICATES[op.attributes["predicate"]], Truth())


@_rule("arith.select")
def _select(op: Op, path: Path, condition: Truth, yes: Integer, no: Integer) -> Known:
    return merge(op.result.type, [(path.given(condition), yes), (path.given(~condition), no)])


FLAG_RULES["arith.select"] = lambda op, path, condition, yes, no: (condition & yes) | (~condition & no)


def _some_lane(source: Known, type: Type) -> Known:
    if isinstance(source, Truth):
        return Truth(source.may_hold, source.may_fail)
    return Integer(between(source.form.low, source.form.high, type.lanes), source.wraps, source.origin)


def _only_selects(value: Value, arguments: list[Value]) -> bool:
    choice = value.made_by("arith.select", "arith.minsi", "arith.maxsi")
    return all(_only_selects(side, arguments) for side in choice.operands[-2:]) if choice else value in arguments


def combine_lanes(op: Op, path: Path, operands: list[Known]) -> list[Known]:
    """The results of a gather, a reduction or a scan."""
    if op.name == "tile.gather":
        return [operands[0] and _some_lane(operands[0], op.result.type)]
    block, results = op.regions[0][0], []
    for index, (result, source) in enumerate(zip(op.results, operands, strict=True)):
        pair, type = block.arguments[index :: len(operands)], result.type
        combined = block.ops[-1].operands[index] if len(op.regions[0]) == 1 else None
        total = combined and combined.made_by("arith.addi")
        if source is None or combined is None:
            results.append(unknown(type))
        elif _only_selects(combined, pair):
            taken = _some_lane(source, type)
            results.append(Integer(taken.real(type), taken.wraps, taken.origin) if type.bits > 1 else taken)
        elif total and set(total.operands) == set(pair) and type.bits > 1:
            count = float(op.operands[0].type.shape[op.attributes["axis"]])
            counts = between(count if op.name == "tile.reduce" else 1.0, count, type.lanes)
            form = product(_some_lane(source, type).form, counts, type.lanes)
            results.append(fit(Integer(form, source.wraps), type, path, op.stack))
        elif type.bits > 1:
            results.append(Integer(anything(type), join_wraps(source.wraps, {op.stack: True})))
        else:
            results.append(Truth())
    return results
