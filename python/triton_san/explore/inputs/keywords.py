"""Reads from a function's signature and source which other values its keywords take."""

from __future__ import annotations

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FunctionType

from triton_san.explore.engine import ties
from triton_san.explore.engine.variant import Value, encode

AXIS_NAMES = ("dim", "axis")

# These say how the other arguments are laid out or what they hold, so changing one alone makes a wrong call.
_DESCRIBES_ARGUMENTS = re.compile(
    r"first|last|trans|layout|format|varlen|packed|major|contiguous|sorted|unique|aligned|assume|unsafe|"
    r"^(has|is)_(?!causal|training)|^log_|logits|debug|verbose|backend|^impl|dtype|^out$|inplace|in_place",
    re.IGNORECASE,
)


def _constants(node: ast.AST) -> Iterator[object]:
    if isinstance(node, ast.Constant):
        yield node.value
    elif isinstance(node, (ast.Tuple, ast.List, ast.Set)):
        for element in node.elts:
            yield from _constants(element)


@cache
def _compared_in(file: str) -> dict[str, list[object]]:
    """The constants that each name is compared with for equality. A keyword keeps its name as it is passed on."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    found: dict[str, list[object]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.NotEq, ast.In, ast.NotIn)):
            name = getattr(node.left, "id", None) or getattr(node.left, "attr", "")
            found[name.lower()].extend(_constants(node.comparators[0]))
    return found


def _candidates(parameter: inspect.Parameter, compared: list[object]) -> Iterator[object]:
    default, annotation = parameter.default, parameter.annotation
    text = "" if annotation is parameter.empty else str(annotation)
    words = set(re.findall(r"\w+", text))
    if type(default) is bool:
        yield not default
    elif default is None and "bool" in words and "Tensor" not in words:
        yield from (True, False)
    if "Literal" in words:
        yield from re.findall(r"['\"]([\w.+-]+)['\"]", text)
    yield from (one for one in compared if type(one) is type(default) or (default is None and type(one) is str))
    if parameter.name in AXIS_NAMES and type(default) is int:
        yield -1 if default >= 0 else 0
    elif type(default) is float or (default is None and "float" in words and "Tensor" not in words):
        yield default / 2 if default else 0.125
    if default is not None and words & {"Optional", "None"}:
        yield None


def other_values(function: FunctionType, parameter: inspect.Parameter) -> list[Value]:
    """Returns the values for a keyword that its function seems to take, other than its default."""
    name = parameter.name
    if parameter.default is parameter.empty or name.startswith("_") or parameter.kind == parameter.POSITIONAL_ONLY:
        return []
    if _DESCRIBES_ARGUMENTS.search(name) or ties.is_no_input(name) or ties.is_tuning(name):
        return []
    compared = _compared_in(function.__code__.co_filename).get(name.lower(), [])
    encoded = dict.fromkeys(map(encode, _candidates(parameter, compared)))
    return [value for value in encoded if value is not None and value != encode(parameter.default)]
