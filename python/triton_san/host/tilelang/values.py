"""Works out, on the host, the expressions that give shapes and grids."""

import operator
from collections.abc import Callable
from typing import Any

from triton_san.frontends.tilelang.context import Node, kind_of
from triton_san.ir.core import UnsupportedError

Values = dict[Node, Any]  # by variable. A buffer's `data` has its tensor
Formula = Callable[[Values], Any]


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv")},
    **{name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    **{"FloorMod": operator.mod, "Div": _divide, "Mod": lambda left, right: left - _divide(left, right) * right},
    **{"Min": min, "Max": max, "And": operator.and_, "Or": operator.or_},
    **{f"tirx.bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **{"tirx.shift_left": operator.lshift, "tirx.shift_right": operator.rshift},
    **dict.fromkeys(("Select", "tirx.if_then_else"), lambda condition, yes, no: yes if condition else no),
    "Not": operator.not_,
}


def formula_of(node: Node) -> Formula:
    """Reading TVM's nodes is slow, and so is done once."""
    kind = kind_of(node)
    if kind in ("IntImm", "FloatImm"):
        number = node.value
        return lambda values: number
    if kind in ("Var", "SizeVar"):
        return operator.itemgetter(node)
    if kind == "Cast":
        convert: Callable[[Any], Any] = float if "float" in str(node.dtype) else int
        inner = formula_of(node.value)
        return lambda values: convert(inner(values))
    if kind not in _OPERATORS:
        raise UnsupportedError(f"TileLang's {kind} outside a T.Kernel")
    fields = (getattr(node, name, None) for name in ("a", "b", "condition", "true_value", "false_value"))
    apply, parts = _OPERATORS[kind], [formula_of(one) for one in getattr(node, "args", fields) if one is not None]
    return lambda values: apply(*(part(values) for part in parts))
