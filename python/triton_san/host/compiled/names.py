"""The user's names for the tensors of a compiled graph."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_PLACEHOLDER = re.compile(r"arg(\d+)_1|primals_(\d+)")  # AOTAutograd counts the former from 0, and the latter from 1
_CELL = re.compile(r"(.*)\.__closure__\[(\d+)\]\.cell_contents")
_PLAIN_SPELLING = (
    (re.compile(r"^G\['__import_\w+'\]\."), ""),
    (re.compile(r"^[LG]\['(\w+)'\]"), r"\1"),
    (re.compile(r"\._(?:modules|parameters|buffers)\['(\d+)'\]"), r"[\1]"),
    (re.compile(r"\.(?:_modules|_parameters|_buffers|__dict__)\['(\w+)'\]"), r".\1"),
)

Inputs = list[str | None]

inputs: ContextVar[Inputs | None] = ContextVar("inputs", default=None)  # of the graph that is being compiled


def _spell(source: str) -> str | None:
    """Turns Dynamo's path to a value, such as `L['self']._modules['up']._parameters['bias']`, into the user's."""
    if cell := _CELL.match(source):
        from torch._dynamo.symbolic_convert import InstructionTranslator

        output = InstructionTranslator.current_tx().output
        try:
            function = eval(cell[1], {"L": output.local_scope, "G": output.global_scope})
        except NameError:  # the path goes through one of Dynamo's own functions
            return None
        source = function.__code__.co_freevars[int(cell[2])] + source[cell.end() :]
    for pattern, replacement in _PLAIN_SPELLING:
        source = pattern.sub(replacement, source)
    return None if "___" in source else source


def of_inputs(graph: Any) -> Inputs:
    """Empty unless Dynamo is compiling this graph."""
    sources = [node.meta.get("grapharg") for node in graph.graph.find_nodes(op="placeholder")]
    return [_spell(argument.source.name) if argument.source else None for argument in sources] if all(sources) else []


@contextmanager
def keyed_by(known: Inputs) -> Iterator[None]:
    token = inputs.set(known)
    try:
        yield
    finally:
        inputs.reset(token)


@contextmanager
def naming(known: Inputs, part: Any, is_backward: bool) -> Iterator[None]:
    """AOTAutograd keeps the inputs in order, unless it merges aliases or takes a subclass apart."""
    if not is_backward and len(part.graph.find_nodes(op="placeholder")) != len(known):
        known.clear()  # for the backward graph too
    with keyed_by(known):
        yield


def _of_input(buffer: str) -> str | None:
    if not (found := _PLACEHOLDER.fullmatch(buffer)):
        return None
    position, known = int(found[1]) if found[1] else int(found[2]) - 1, inputs.get() or []
    return known[position] if position < len(known) else None


def is_input(buffer: str) -> bool:
    return _PLACEHOLDER.fullmatch(buffer) is not None


def _traced_name(node: Any) -> str | None:
    return node.meta["from_node"][0].name if node.meta.get("from_node") else None


def _of_result(node: Any) -> str | None:
    """Dynamo names a node after the variable that it is assigned to. Only its last part holds that value."""
    name = _traced_name(node)
    if not name or name in map(_traced_name, node.users):
        return None
    line = (node.meta.get("stack_trace") or "").strip().rpartition("\n")[2]
    assigned = re.match(r"\s*(\w+) = ", line)
    return assigned[1] if assigned and re.fullmatch(rf"{assigned[1]}(_\d+)?", name) else None


def of_buffer(buffer: str) -> str | None:
    from torch._inductor.virtualized import V

    node = getattr(V.graph.name_to_buffer.get(buffer), "origin_node", None)
    return _of_result(node) if node else _of_input(buffer)
