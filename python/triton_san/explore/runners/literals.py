"""Makes parameters of the sizes that a test writes in its source, so that an input can change them.

Each such expression is wrapped in a call, `written(subject, value)`, which returns the value as the input has it.
"""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any

from triton_san.explore.engine import ties
from triton_san.explore.engine.parameters import Parameters, snapshot
from triton_san.explore.engine.variant import LITERAL
from triton_san.explore.runners import source
from triton_san.explore.runners.scope import Body, TestScope, assignments, literal_value
from triton_san.explore.runners.source import Function
from triton_san.explore.runners.usage import SourceUsage, passed_to, shape_arguments

_SMALL = 8  # a smaller literal is as often an axis, an exponent or a factor
_WORD_BITS = 32  # up to here, a literal may count the values that are packed in a word
_PACKING = (ast.FloorDiv, ast.Mod, ast.LShift, ast.RShift, ast.BitAnd)
_TAKES_AXES = ("transpose", "permute", "squeeze", "unsqueeze", "size", "stride", "flatten", "pow", "range", "print")


class _LiteralUse(Enum):
    SIZE = "size"  # of a new tensor
    FOLLOWS = "follows"  # it means the size that has its value, if there is one
    UNRELATED = "unrelated"
    UNCLEAR = "unclear"


def _total(value: Any) -> int:
    return sum(map(_total, value)) if isinstance(value, (tuple, list)) else value if type(value) is int else 0


class LiteralSizes:
    """Rewrites a test's own functions in place. `written` then has the value of each new parameter."""

    def __init__(self, scope: TestScope, given: Mapping[str, Any], extents: Collection[int]) -> None:
        self._scope, self._given, self._extents = scope, given, extents
        self.written: dict[str, Any] = {}
        self.siblings: list[dict[str, Any]] = []  # the other rounds of its loops
        self.names: dict[str, str] = {}  # the variable of each new parameter
        self._replacements: dict[ast.AST, ast.expr] = {}
        self._taken: set[ast.AST] = set()

    def _subject(self, name: str, value: Any, body: Body) -> str | None:
        value = snapshot(name, value)
        for subject in (name, f"{getattr(body, 'name', 'script')}_{name}") if value is not ... else ():
            if subject not in self._given and repr(self.written.setdefault(subject, value)) == repr(value):
                self.names[subject] = name
                return subject
        return None

    def _wrap(self, node: ast.expr, subject: str) -> None:
        self._taken.update(ast.walk(node))
        self._replacements[node] = source.ask("written", subject, copy.deepcopy(node))

    def _name_value(self, name: str, node: ast.expr, body: Body, definition: ast.expr | None = None) -> None:
        if node not in self._taken and (subject := self._subject(name, literal_value(definition or node), body)):
            self._wrap(node, subject)

    def _constant_for(self, node: ast.AST, shadowed: Collection[str]) -> tuple[str, ast.expr] | None:
        is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls")
        name = node.attr if is_own else node.id if isinstance(node, ast.Name) and node.id not in shadowed else ""  # type: ignore[attr-defined]
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        return (name, self._scope.constants[name]) if is_read and name in self._scope.constants else None

    def _variables(self, body: Body) -> set[str]:
        stored = {one.id for one in ast.walk(body) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
        return stored | {one.arg for one in ast.walk(body) if isinstance(one, ast.arg)}

    def _inline_derived(self, body: Body) -> None:
        """A constant that is computed from others must follow them."""
        for _ in self._scope.constants:
            shadowed = self._variables(body)
            for node in self._scope.nodes_of(body):
                if (found := self._constant_for(node, shadowed)) and literal_value(found[1]) is ...:
                    self._replacements[node] = copy.deepcopy(found[1])
            if not self._replacements:
                return
            self._replace(body)

    def _take_loop(self, target: ast.expr, rounds: ast.expr, body: Body) -> None:
        """The largest round stands for the loop. An input that changes it runs that round alone."""
        if isinstance(rounds, ast.Call) and source.callee_name(rounds) == "product" and isinstance(target, ast.Tuple):
            for one, its_rounds in zip(target.elts, rounds.args, strict=False):
                self._take_loop(one, its_rounds, body)
            return
        named = self._scope.constants.get(getattr(rounds, "id", None) or getattr(rounds, "attr", ""))
        values = literal_value(named or rounds)
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        if not (values and isinstance(values, (tuple, list)) and all(isinstance(one, ast.Name) for one in targets)):
            return
        rows = list(values) if isinstance(target, ast.Tuple) else [[one] for one in values]
        if not all(isinstance(row, (tuple, list)) and len(row) == len(targets) for row in rows):
            return
        largest = max(rows, key=_total)
        subjects = [
            self._subject(ast.unparse(one), value, body) or "" for one, value in zip(targets, largest, strict=True)
        ]
        self.siblings += [dict(zip(subjects, row, strict=True)) for row in rows]
        self._taken.update(ast.walk(rounds))
        shape = (tuple(subjects) if isinstance(target, ast.Tuple) else subjects[0]), rows.index(largest)
        self._replacements[rounds] = source.ask("rounds", shape, copy.deepcopy(rounds))

    def _take_record(self, call: ast.Call, fields: Mapping[str, ast.expr | None], body: Body) -> None:
        given = dict(zip(fields, call.args, strict=False)) | {one.arg or "**": one.value for one in call.keywords}
        for name, default in fields.items() if "**" not in given else ():
            if name not in given and default and type(literal_value(default)) in (int, tuple):
                call.keywords.append(ast.keyword(name, given.setdefault(name, copy.deepcopy(default))))
            if name in given:
                self._name_value(name, given[name], body)

    def _take_defaults(self, helper: Function) -> None:
        calls = (node for node in self._scope.nodes if isinstance(node, ast.Call))
        passed = {name for call in calls if source.callee_name(call) == helper.name for name in passed_to(helper, call)}
        defaults = [*zip(reversed(helper.args.args), reversed(helper.args.defaults), strict=False)]
        for argument, default in (*defaults, *zip(helper.args.kwonlyargs, helper.args.kw_defaults, strict=True)):
            is_kept = not passed & {argument.arg, "**"}
            if is_kept and (subject := self._subject(argument.arg, literal_value(default), helper)):
                self.take_argument(helper, argument.arg, subject)

    @staticmethod
    def take_argument(function: Function, name: str, subject: str) -> None:
        value = source.ask("written", subject, ast.Name(name, ast.Load()))
        function.body.insert(0, ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), function))

    def _take_named(self, body: Body) -> None:
        nodes, shadowed = self._scope.nodes_of(body), self._variables(body)
        counters = {ast.unparse(one.target) for one in nodes if isinstance(one, ast.AugAssign)}
        counters |= self._scope.pinned_names if isinstance(body, ast.Module) else set()
        for node in nodes:
            if isinstance(node, ast.For):
                self._take_loop(node.target, node.iter, body)
        looped = {getattr(node, "id", "") for node in self._taken}
        for node in nodes:
            for name, value in assignments(node):
                if name in counters or (isinstance(body, ast.Module) and name in looped):
                    self._taken.update(ast.walk(value) if literal_value(value) is not ... else ())
                else:
                    self._name_value(name, value, body)
            if isinstance(node, ast.Call) and (fields := self._scope.fields_of(node)):
                self._take_record(node, fields, body)
            elif not isinstance(self._scope.test, ast.Module) and (found := self._constant_for(node, shadowed)):
                self._name_value(found[0], node, body, found[1])  # type: ignore[arg-type]

    def _use_of(self, node: ast.expr, value: int, parents: Mapping[ast.AST, ast.AST]) -> _LiteralUse:
        part: ast.AST = node
        while isinstance(parent := parents.get(part), (ast.Tuple, ast.List)):
            part = parent
        keyword = parent.arg or "" if isinstance(parent, ast.keyword) else ""
        call = parents[parent] if isinstance(parent, ast.keyword) else parent
        if isinstance(call, ast.Call):
            name = source.callee_name(call)
            if name == "arange" and value <= _WORD_BITS:
                return _LiteralUse.UNCLEAR
            if part in shape_arguments(call):
                return (
                    _LiteralUse.FOLLOWS
                    if name in ("view", "reshape", "expand", "randint") and value >= _SMALL
                    else _LiteralUse.SIZE
                )
            if ties.is_no_input(keyword) or ties.is_no_input(name) or ties.is_tuning(keyword):
                return _LiteralUse.UNRELATED
            is_about_axes = name in _TAKES_AXES or keyword in ("dim", "axis") or source.is_comparison(call)
            if value < _SMALL and name not in self._scope.helpers and not name[:1].isupper():
                return _LiteralUse.UNRELATED if is_about_axes else _LiteralUse.UNCLEAR
            return _LiteralUse.FOLLOWS
        if isinstance(getattr(parent, "op", None), _PACKING) and _SMALL <= value <= _WORD_BITS:
            return _LiteralUse.UNCLEAR
        if isinstance(parent, ast.Compare) and "shape" in ast.unparse(parent):
            return _LiteralUse.FOLLOWS
        return _LiteralUse.FOLLOWS if value >= _SMALL else _LiteralUse.UNRELATED

    def take_unnamed(self, named: Parameters, uses: SourceUsage) -> None:
        """All literals of one value change together. One that repeats a parameter's only value follows that."""
        nodes = self._scope.nodes
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._taken.update(node for table in uses.contents() for node in ast.walk(table))
        found: dict[int, dict[ast.expr, _LiteralUse]] = defaultdict(dict)
        for node in nodes:
            value = literal_value(node) if isinstance(node, (ast.Constant, ast.BinOp)) else None
            is_free = node not in self._taken and not isinstance(parents.get(node), ast.UnaryOp)
            if isinstance(node, ast.expr) and type(value) is int and value in self._extents and is_free:
                found[value][node] = self._use_of(node, value, parents)
                self._taken.update(ast.walk(node))
        for value, places in ((value, places) for value, places in found.items() if value > 1):
            owners = [
                subject for subject, tested in named.tested.items() if subject in named.sizes and {*tested} == {value}
            ]
            if value in named.sizes.values():
                for node in (node for node, use in places.items() if use == _LiteralUse.SIZE and len(owners) == 1):
                    self._wrap(node, owners[0])
            elif _LiteralUse.UNCLEAR not in places.values() and {*places.values()} != {_LiteralUse.UNRELATED}:
                self.written.setdefault(LITERAL, {})[str(value)] = value
                for node in (node for node, use in places.items() if use != _LiteralUse.UNRELATED):
                    self._wrap(node, f"{LITERAL}[{value}]")

    def is_wrapped(self, node: ast.AST) -> bool:
        return node in self._replacements

    def take_named(self) -> None:
        for body in self._scope.own if not isinstance(self._scope.test, ast.Module) else ():
            self._inline_derived(body)
        for body in reversed(self._scope.own) if isinstance(self._scope.test, ast.Module) else self._scope.own:
            self._take_named(body)
        for helper in self._scope.helpers.values():
            self._take_defaults(helper)

    def _replace(self, body: Body) -> None:
        for parent in self._scope.nodes_of(body):
            for field, value in ast.iter_fields(parent):
                if isinstance(value, list):
                    value[:] = map(self._replacement, value)
                else:
                    setattr(parent, field, self._replacement(value))

    def _replacement(self, node: Any) -> Any:
        if not isinstance(node, ast.AST) or node not in self._replacements:
            return node
        new = self._replacements.pop(node)
        for part in ast.walk(new):
            ast.copy_location(part, node)
        return new

    def finish(self) -> None:
        for body in self._scope.own:
            self._replace(body)
