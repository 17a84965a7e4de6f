"""For a debugger: finds the values of a kernel's Python variables, and copies them to where it can see them.

Triton gives a variable's name to every temporary of its statement, and inlining drops the name of a
helper's result. So the names come from the source, and the value of `x = ...` is the last result of
that statement that another statement uses.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from llvmlite import ir

from triton_san.ir.core import Builder, Kernel, Location, Op, Stack, Value, walk
from triton_san.ir.rewrite import program_blocks
from triton_san.ir.types import Type
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import statement

# What these return has been taken apart into several values by now.
_AGGREGATES = ("make_block_ptr", "advance", "make_tensor_descriptor")


@dataclass(frozen=True)
class _Statement:
    """An assignment, or the head of a `for` loop, in one inlined call of its function."""

    names: tuple[str, ...]
    stack: Stack
    is_loop: bool
    counts_down: bool


def _assigned_names(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Assign):
        target = node.targets[0]
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.For):
        target = node.target
    else:
        return ()
    if isinstance(target, ast.Tuple):
        return tuple(part.id if isinstance(part, ast.Name) else "_" for part in target.elts)
    source = getattr(node, "value", None)
    is_aggregate = isinstance(source, ast.Tuple) or (
        isinstance(source, ast.Call) and ast.unparse(source.func).endswith(_AGGREGATES)
    )
    return (target.id,) if isinstance(target, ast.Name) and not is_aggregate else ()


def _counts_down(node: ast.AST) -> bool:
    bounds = node.iter.args if isinstance(node, ast.For) and isinstance(node.iter, ast.Call) else []
    return len(bounds) > 2 and isinstance(bounds[2], ast.UnaryOp) and isinstance(bounds[2].op, ast.USub)


class _Source:
    def __init__(self, kernel: Kernel) -> None:
        self._lines: dict[tuple[str, int], _Statement] = {}
        for function in kernel.functions:
            for node in ast.walk(ast.parse(function.text)):
                if isinstance(node, ast.stmt) and (names := _assigned_names(node)):
                    first = function.line + node.lineno - 1
                    last = function.line + (getattr(node, "iter", node).end_lineno or node.lineno) - 1
                    frame = Location(function.name, function.file, first, function.indent + node.col_offset + 1)
                    found = _Statement(names, (frame,), isinstance(node, ast.For), _counts_down(node))
                    self._lines |= {(function.file, line): found for line in range(first, last + 1)}

    def statements(self, op: Op) -> Iterator[_Statement]:
        """Those that an operation is part of: at most one in each frame."""
        for depth, frame in enumerate(op.stack):
            if found := self._lines.get((frame.file, frame.line)):
                yield replace(found, stack=found.stack + op.stack[depth + 1 :])


def _marker(value: Value, name: str, stack: Stack, argument: int = 0) -> Op:
    return Op("san.variable", [value], [], {"name": name, "argument": argument}, stack)


def _results(found: _Statement, ops: list[Op], users: dict[Value, list[Op]]) -> Iterator[tuple[Op, Value, str]]:
    inside = {inner for op in ops for region in op.regions for inner in walk(region)}.union(ops)
    leaving = [op for op in ops if any(not inside.issuperset(users[result]) for result in op.results)]
    if leaving and len(leaving[-1].results) == len(found.names):
        yield from ((leaving[-1], *pair) for pair in zip(leaving[-1].results, found.names, strict=True))
        return
    for op in leaving:  # of `a, b = f(x), g(x)`, only Triton's names tell which is which
        if len(op.results) == 1 and op.result.name in found.names and len(op.stack) == len(found.stack):
            yield op, op.result, str(op.result.name)


def _loop_markers(found: _Statement, loop: Op) -> list[Op]:
    counter, *carried = loop.regions[0][0].arguments
    builder = Builder([], found.stack)
    if found.counts_down:  # Triton runs such a loop upwards
        counter = builder.apply("arith.addi", builder.apply("arith.subi", loop.operands[1], counter), loop.operands[0])
    # The first value of what a loop carries is often a constant, which has lost its line.
    named = [(counter, found.names[0]), *((value, value.name) for value in carried if value.name)]
    return builder.ops + [_marker(value, name, found.stack) for value, name in named]


def mark_variables(kernel: Kernel) -> None:
    """Adds a `san.variable` wherever a variable gets a value. Later rewrites keep its operand right."""
    source, blocks = _Source(kernel), list(program_blocks(kernel.body))
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in walk(kernel.body):
        for value in op.inputs:
            users[value].append(op)
    parts: dict[_Statement, list[Op]] = defaultdict(list)
    for op in (op for block in blocks for op in block.ops):
        for found in source.statements(op):
            parts[found].append(op)

    following: dict[Op, list[Op]] = defaultdict(list)
    for found, ops in parts.items():
        if not found.is_loop:
            for op, value, name in _results(found, ops, users):
                following[op].append(_marker(value, name, found.stack))
        elif loops := [op for op in ops if op.name == "scf.for" and len(op.stack) == len(found.stack)]:
            loops[0].regions[0][0].ops[:0] = _loop_markers(found, loops[0])
    for block in blocks:
        block.ops = [part for op in block.ops for part in (op, *following[op])]
    kernel.body[0].ops[:0] = [
        _marker(parameter, parameter.name, (), number)
        for number, parameter in enumerate(kernel.parameters, 1)
        if parameter.name
    ]


def _declare(function: Function, op: Op, type: Type) -> StoredTile:
    """Makes a variable's slot, with the tag that the pass triton-san-variables reads."""
    name, argument = op.attributes["name"], op.attributes["argument"]
    slot = function.local(llvm.POINTER if type.shape else llvm.memory_type(type))
    place = function.allocate(type) if type.shape else StoredTile(slot)
    if type.shape:
        function.builder.store(place.pointer, slot)
    element = f"*{type.pointee.element}" if type.pointee else type.element
    tag = [name, element, *(ir.Constant(llvm.I64, number) for number in (argument, *type.shape))]
    slot.set_metadata("triton_san.variable", function.module.add_metadata(tag))
    if not argument:
        function.debug.open_block(op.stack, function.subprogram)
    slot.set_metadata("dbg", function.debug.location(op.stack, function.subprogram))
    return place


@statement("san.variable")
def _variable(function: Function, op: Op) -> None:
    """A variable that changes its type is a new one, which hides the old."""
    value, frame = op.operands[0], op.stack[1:]
    key = op.attributes["name"], op.stack[0].function if frame else "", frame
    type, place = function.debug.variables.get(key, (None, None))
    if place is None or type != value.type:
        place = _declare(function, op, value.type)
        function.debug.variables[key] = value.type, place
    function.fill(place, value)
