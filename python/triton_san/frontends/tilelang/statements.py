"""Blocks, names, stores, loops of each kind, and the statements that only say something."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tvm.ir import structural_equal
from tvm.tirx import ForKind

from triton_san.frontends.buffers.tiles import Tile, axes_of
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.collectives import in_parallel
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.control import buffers_in, run_body, serial_loop
from triton_san.frontends.tilelang.hopper import initialize_barriers
from triton_san.ir.types import I32

_NOTES = ("safe_value_map", "reducer_info", "reducer_info_v2")
_ACCUMULATIONS = {"Add": "add", "Max": "max", "Min": "min"}
_MOST_PROGRAMS = 2**31 - 1
# These change how fast a kernel is. Launches run one after another, and TileLang adds the proxy fences that it needs.
_WITHOUT_EFFECT = (
    *(f"tl.{name}" for name in ("set_max_nreg", "no_set_max_nreg", "pdl_trigger", "pdl_sync", "fence_proxy_async")),
    *(f"tl.annotate_{name}" for name in ("producer_reg_dealloc", "consumer_reg_alloc")),
    *("tl.prefetch_l1", "tl.prefetch_l2", "tl.prefetchu_l1", "tirx.prefetch"),
    "DeclBuffer",
)

rule(*_WITHOUT_EFFECT)(lambda context, node: None)


@rule("SBlockRealize")
def _block(context: Context, node: Node) -> None:
    block = node.block
    if block.iter_vars or block.match_buffers or block.init is not None:
        context.refuse("a TVM block with axes, matched buffers or an initialiser")
    for name in _NOTES:
        context.notes.setdefault(name, {}).update(block.annotations.get(name, {}))
    for buffer in block.alloc_buffers:
        memory.allocate(context, buffer)
        if buffer.scope() == "shared.barrier" and context.is_first:
            with context.inside(context.opening), context.changed(conditions=[]):
                initialize_barriers(context, buffer, block.annotations["barrier_init"][buffer.data])
    context.when(context.truth(node.predicate), lambda: context.run(block.body))


@rule("AllocBuffer")
def _allocate(context: Context, node: Node) -> None:
    memory.allocate(context, node.buffer)


def _bind_to_launch(context: Context, variable: Node, tag: str, extent: Node) -> None:
    axis, count = "xyz".index(tag[-1]), constant(extent)
    if tag.startswith("threadIdx"):
        index, context.thread_axes[variable] = context.thread_index(axis), axis
    else:
        index = Tile(
            context.value("tile.get_program_id", [], I32, axis=axis), bounds=(0, (count or _MOST_PROGRAMS) - 1)
        )
    context.names[variable] = [context.cast_to(index, variable)]


@rule("AttrStmt")
def _attribute(context: Context, node: Node) -> None:
    if node.attr_key == "thread_extent":
        _bind_to_launch(context, node.node.var, str(node.node.thread_tag), node.value)
    with context.changed(reducers=[node.node] if node.attr_key == "reduce_scope" else context.reducers):
        context.run(node.body)


@rule("Bind")
def _bind(context: Context, node: Node) -> None:
    if kind_of(node.value) == "tl.launch_thread_idx":
        return _bind_to_launch(context, node.var, f"threadIdx.{'xyz'[constant(node.value.args[0])]}", node.value)
    if kind_of(node.value) == "Var" and node.value in context.thread_axes:
        context.thread_axes[node.var] = context.thread_axes[node.value]
    context.names[node.var] = context.lanes_of(node.value)
    for tile in context.names[node.var]:
        tile.value.name = tile.value.name or str(node.var.name)


@rule("Evaluate")
def _evaluate(context: Context, node: Node) -> None:
    context.evaluate(node.value)


def _accumulates(context: Context, node: Node) -> bool:
    """Takes `total[i] += x[i, j]` on a fragment in a parallel loop, where TileLang keeps each `i` in one thread."""
    value = node.value
    if node.buffer.scope() != "local.fragment" or not context.is_collective or kind_of(value) not in _ACCUMULATIONS:
        return False
    for own, other in ((value.a, value.b), (value.b, value.a)):
        if kind_of(own) == "BufferLoad" and own.buffer == node.buffer and structural_equal(own.indices, node.indices):
            name, place, addend = _ACCUMULATIONS[kind_of(value)], memory.locate(context, own), context.evaluate(other)
            is_reducer = node.buffer.data in context.notes["reducer_info"]
            if is_reducer or not set(addend.axes) <= set(axes_of(place.indices)):
                memory.update_own(context, name, place, addend)
            else:
                memory.store(context, place, context.binary(name, memory.load(context, place), addend))
            return True
    return False


@rule("BufferStore")
def _store(context: Context, node: Node) -> None:
    if not _accumulates(context, node):
        for lane, value in enumerate(context.lanes_of(node.value)):
            with context.changed(lane=lane), context.under(*context.predicate(node)):
                memory.store(context, memory.place_at(context, node.buffer, node.indices), value)


def _temporaries(body: Node) -> list[Node]:
    """The local variables that each iteration sets before it uses them."""
    found: list[Node] = []
    seen: set[Node] = set()
    for statement in body.seq if kind_of(body) == "SeqStmt" else ():
        if kind_of(statement) == "BufferStore" and memory.is_local(buffer := statement.buffer):
            is_single = all(constant(extent) == 1 for extent in buffer.shape)
            found += [buffer] * (is_single and buffer.data not in seen | buffers_in(statement.value))
        seen |= buffers_in(statement)
    return found


def _parallel_loop(context: Context, outermost: Node) -> None:
    loops = [outermost]
    while kind_of(loops[-1].body) == "For" and loops[-1].body.kind == ForKind.PARALLEL:
        loops.append(loops[-1].body)

    def iterate(positions: Sequence[Tile]) -> None:
        for loop, position in zip(loops, positions, strict=True):
            index = context.binary("add", position, context.evaluate(loop.min))
            context.names[loop.loop_var] = [context.cast_to(index, loop.loop_var)]
        with context.changed(storages=dict(context.storages)):
            for buffer in _temporaries(loops[-1].body) if context.is_collective else ():
                memory.allocate(context, buffer, for_each=context.executors)
            run_body(context, loops[-1], None)

    in_parallel(context, lambda: [context.evaluate(loop.extent) for loop in loops], iterate)


@rule("For")
def _loop(context: Context, loop: Node) -> None:
    if loop.kind == ForKind.THREAD_BINDING:
        _bind_to_launch(context, loop.loop_var, str(loop.thread_binding.thread_tag), loop.extent)
        context.run(loop.body)
    elif loop.kind == ForKind.PARALLEL:
        _parallel_loop(context, loop)
    else:
        serial_loop(context, loop)


def _holds(context: Context, node: Node) -> Tile:
    """In the lanes that run."""
    condition = context.truth(node)
    return context.choose(context.active(condition.axes), replace(condition, bounds=None), 1)


@rule("tl.device_assert", "tl.device_assert_with_msg")
def _device_assert(context: Context, call: Node) -> None:
    message = constant(call.args[1]).partition("\n")[0] if len(call.args) > 1 else ""  # a stack follows
    context.op("tile.assert", [_holds(context, call.args[0]).value], message=message)


@rule("AssertStmt")
def _assert(context: Context, node: Node) -> None:
    message = "".join(part.value for part in node.message_parts)
    context.op("tile.assert", [_holds(context, node.condition).value], message=message)


@rule("tirx.assume")
def _assume(context: Context, call: Node) -> None:
    context.op("san.assume", [context.negate(context.any(context.negate(_holds(context, call.args[0])))).value])


def _print(context: Context, prefix: str, nodes: Sequence[Node]) -> None:
    tiles = [context.evaluate(node) for node in nodes]
    values, signs = [tile.value for tile in tiles], [not tile.unsigned for tile in tiles]
    show = partial(context.op, "tile.print", values, prefix=f" {prefix}: ", hex=False, isSigned=signs)
    context.when(context.any(context.active()), show)


def _dot_of_bytes(context: Context, pointers: Sequence[Node]) -> None:
    left, right, total = (memory.locate(context, pointer) for pointer in pointers)
    value = memory.load(context, total)
    for byte in range(4):
        a, b = (context.convert(memory.load(context, place.moved(context, byte)), "i32") for place in (left, right))
        value = context.binary("add", value, context.binary("mul", a, b))
    memory.store(context, total, value)


@rule("tirx.call_extern", "tirx.call_pure_extern")
def _external(context: Context, call: Node) -> None:
    """A few of TileLang's own intrinsics are calls into its headers."""
    name, arguments = constant(call.args[0]), list(call.args)[1:]
    if name == "DP4A":
        _dot_of_bytes(context, arguments)
    elif name in ("debug_print_msg", "debug_print_var", "debug_print_buffer_value"):
        texts = [node.value for node in arguments if kind_of(node) == "StringImm"]
        _print(context, " ".join(texts), arguments[len(texts) :])
    else:
        context.refuse(f"the external CUDA function `{name}`")
