"""Translates one `T.Kernel` of a function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from tvm.tirx import ForKind

from triton_san.abi import Async
from triton_san.frontends.buffers.events import announce_always, announce_beginning
from triton_san.frontends.buffers.variables import promote_variables
from triton_san.frontends.tilelang.barriers import Barriers, statements
from triton_san.frontends.tilelang.context import Context, Lessons, Node, StartAgain, kind_of
from triton_san.frontends.tilelang.control import RETURN, Exit
from triton_san.frontends.tilelang.events import meet
from triton_san.frontends.tilelang.partitions import plan_partitions
from triton_san.frontends.tilelang.sources import chain_of
from triton_san.ir.core import Block, Kernel

for _name in ("expressions", "functions", "statements", "tile_operations", "atomics", "warps", "instructions"):
    import_module(f"{__package__}.{_name}")  # registers its rules

_DEFAULT_THREADS = (128, 1, 1)


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    variables: list[Any]  # whose values the host passes, one for each of the kernel's parameters


def binding_of(node: Node) -> tuple[str, Node] | None:
    """The index that a statement binds, such as "blockIdx.x", and its extent."""
    if kind_of(node) == "For" and node.kind == ForKind.THREAD_BINDING:
        return str(node.thread_binding.thread_tag), node.extent
    if kind_of(node) == "AttrStmt" and node.attr_key == "thread_extent":
        return str(node.node.thread_tag), node.value
    return None


def bindings_in(launch: Node) -> dict[str, Node]:
    return dict(filter(None, map(binding_of, statements(launch))))


def _blocks(node: Node) -> Iterator[Node]:
    """Those that a launch opens with."""
    if kind_of(node) == "SBlockRealize":
        yield node.block
    elif kind_of(node) == "SeqStmt" or binding_of(node):
        yield from _blocks(node.seq[-1] if kind_of(node) == "SeqStmt" else node.body)


def _thread_shape(launch: Node) -> list[int]:
    bound = bindings_in(launch)
    stated = next((block.annotations.get("tl.launch_threads") for block in _blocks(launch)), None)
    shape = stated or ((1, 1, 1) if any(tag.startswith("thread") for tag in bound) else _DEFAULT_THREADS)
    return [int(bound.get(f"threadIdx.{letter}", extent)) for letter, extent in zip("xyz", shape, strict=True)]


def _run_partition(context: Context, launch: Node, partition: range) -> None:
    context.enter(partition)
    with context.changed(exits=[(Exit(context, RETURN), None)], taken=[]):
        context.run(launch)


def _run(context: Context, launch: Node) -> None:
    """The first partition runs in line, and is translated first, since it sets up what they share."""
    first, *others = context.plan.partitions
    own = Block()
    with context.inside(own):
        _run_partition(context, launch, first)
    for partition in others:
        region = [context.block(partial(_run_partition, context, launch, partition))]
        context.op("san.fork").regions = [region]
    context.ops[:] = [*context.opening.ops, *context.ops, *own.ops]
    if others:
        announce_always(context, Async.JOIN)
    context.op("tile.return")


def _meet_if_inserted(context: Context, barriers: Barriers, statement: Node) -> None:
    if context.scope == context.plan.partitions and not context.conditions and barriers.surely_comes_before(statement):
        meet(context)


def translate(name: str, launch: Node, barriers: Barriers, checks_barriers: bool, guards_tensors: bool) -> Translation:
    lessons, shape = Lessons(), _thread_shape(launch)
    plan = plan_partitions(launch, shape)
    while True:
        context = Context(shape, plan, lessons, barriers if checks_barriers else None)
        context.stack, context.guards_tensors = context.sources.stack(chain_of(launch)), guards_tensors
        if len(plan.partitions) > 1:
            context.before_statement = partial(_meet_if_inserted, context, barriers)
        if any("cluster_dims" in block.annotations for block in _blocks(launch)):
            context.refuse("a launch in clusters, which is a feature of Hopper's")
        try:
            _run(context, launch)
        except StartAgain:
            continue
        body = [Block(list(context.parameters.values()), context.ops)]
        promote_variables(body)
        kernel = Kernel(name, context.stack, body, context.sources.functions(context.stack))
        announce_beginning(kernel, [f"threads {one.start}..{one.stop - 1}" for one in plan.partitions])
        return Translation(kernel, list(context.parameters))
