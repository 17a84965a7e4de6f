"""Splits a mask into the conditions that must all hold."""

from triton_san.ir.core import Value, constant_of
from triton_san.ir.views import View, compose

Condition = tuple[Value, View]


def conditions(mask: Value | None, view: View) -> list[Condition]:
    found: dict[Condition, None] = {}
    pending = [(mask, view)] if mask else []
    while pending:
        value, view = pending.pop()
        if op := value.made_by("san.view"):
            pending.append((op.operands[0], compose(op.attributes["bits"], view)))
        elif op := value.made_by("arith.andi"):
            pending += [(operand, view) for operand in op.operands]
        elif not constant_of(value):
            found[value, view] = None
    return list(found)
