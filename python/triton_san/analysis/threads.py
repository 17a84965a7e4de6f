"""What a GPU's threads do with a program's loads: which they all run, and which they issue early."""

from functools import cache

from triton_san.abi import Operation
from triton_san.analysis.flow import Graph, accesses
from triton_san.ir.core import Kernel, Op, Value, walk

_STOPS_PIPELINING = ("scf.for", "scf.while", "san.barrier", "tile.assert", "tile.print")
_FEWEST_BYTES_COPIED = 4  # by one thread; a narrower load is not made asynchronous
_THREADS = 128


def _is_load(op: Op) -> bool:
    return op.name == "san.access" and op.attributes["operation"] == Operation.LOAD


def _is_on_tile(access: Op) -> bool:
    return access.named["pointer"].type.lanes > 1


def _steering_tiles(kernel: Kernel, graph: Graph) -> set[Value]:
    """The conditions and bounds that decide whether a tile is accessed. The graph learns what else they decide."""
    steering = set()
    for op in walk(kernel.body):
        tests = [block.ops[-1].operands[0] for block in op.regions[0][-1:]] if op.name == "scf.while" else []
        deciders = {"scf.for": op.operands[:3], "scf.if": op.operands, "cf.cond_br": op.operands}.get(op.name, tests)
        blocks = [block for region in op.regions for block in region] or [way.block for way in op.successors]
        for value in op.results + [argument for block in blocks for argument in block.arguments]:
            graph.inputs[value] = [*graph.inputs[value], *deciders]
        if deciders and any(map(_is_on_tile, accesses(blocks))):
            steering.update(deciders)
    return steering


def find_shared_loads(kernel: Kernel) -> list[Op]:
    """The loads of scalars that lanes other than the first depend on.

    One thread runs a scalar's store, with the values that it loaded itself. A scalar that passes through a tile on its
    way back to its own address is safe too, since that store must wait for every lane.
    """
    every = accesses(kernel.body)
    loads = [op for op in every if _is_load(op) and not _is_on_tile(op)]
    if not loads:
        return []
    graph = Graph(kernel.body, lambda op: op.inputs)
    steering = _steering_tiles(kernel, graph)
    writes = [op for op in every if op.attributes["operation"].writes]
    written = {write.named["pointer"]: write.named["pointer"] for write in writes}

    @cache
    def needed_by_lanes(own: Value | None) -> set[Value]:
        needed = graph.upstream(value for op in writes if op.named["pointer"] is not own for value in op.inputs)
        return graph.upstream(steering | {value for value in needed if value.type.lanes > 1})

    return [load for load in loads if load.result in needed_by_lanes(written.get(load.named["pointer"]))]


def find_leads(loop: Op) -> dict[Op, int]:
    """How many steps early Triton issues each load of a `tl.range` with `num_stages`. Those that wait are left out.

    It shares the stages among the loads of the longest chain in which each gives the next its address.
    """
    body, stages = loop.regions[0], loop.attributes.get("tt.num_stages", 1)
    if stages < 2 or any(op.name in _STOPS_PIPELINING for op in walk(body)):
        return {}
    graph = Graph(body, lambda op: op.inputs)
    for argument, given in zip(body[0].arguments[1:], body[0].ops[-1].operands, strict=True):
        graph.outputs[given].append(argument)

    def is_copied(load: Op) -> bool:
        return max(load.result.type.lanes // _THREADS, 1) * load.result.type.size >= _FEWEST_BYTES_COPIED

    reached = {op: graph.downstream(graph.outputs[op.result]) for op in body[0].ops if _is_load(op) and is_copied(op)}
    loads = [load for load in reached if load.result not in reached[load]]  # the others chase pointers

    @cache
    def chain(load: Op) -> int:
        return 1 + max((chain(other) for other in loads if other.result in reached[load]), default=0)

    share = (stages - 1) // max(map(chain, loads), default=1)
    return {load: share * chain(load) for load in loads if share}
