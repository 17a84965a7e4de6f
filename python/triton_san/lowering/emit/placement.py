"""Chooses the elementwise results that are worth keeping in memory; the rest are recomputed where read."""

from collections import defaultdict

from triton_san.ir.core import Op, Region, Value, under_views
from triton_san.ir.traits import OPERATIONS, Trait, names_of
from triton_san.ir.views import as_transpose
from triton_san.lowering.emit.registry import STATEMENTS

_WORTH_KEEPING = 5
_LONGEST_CHAIN = 100  # bounds both the size of a loop and the depth of recursion

_ADDRESSING = names_of(Trait.ADDRESSING)
_ADDRESS = object()


def is_lazy(op: Op) -> bool:
    return op.name not in STATEMENTS


def _in_order(region: Region, depth: int) -> list[tuple[Op, int]]:
    ops = []
    for block in region:
        for op in block.ops:
            ops.append((op, depth))
            for inner in op.regions:
                ops += _in_order(inner, depth + (op.name in ("scf.for", "scf.while")))
    return ops


def _reread_values(ops: list[tuple[Op, int]]) -> set[Value]:
    """The values at which the same lanes start to be needed more than once."""
    readers: dict[Value, set[object]] = defaultdict(set)  # the loops that would compute each value
    deepest: dict[Value, int] = defaultdict(int)
    reread = set()
    for op, depth in reversed(ops):
        reader: object = op
        if is_lazy(op) and op.results:
            own = readers[op.result]
            if own <= {_ADDRESS} and op.name in _ADDRESSING:
                reader = _ADDRESS
            elif len(own) > 1 or deepest[op.result] > depth:
                reread.add(op.result)
            elif own != {_ADDRESS}:
                reader = next(iter(own), None)
            if op.name == "san.view" and op.result.type.lanes > op.operands[0].type.lanes and reader is not _ADDRESS:
                reread.add(op.operands[0])
        for value in op.inputs if reader else ():
            is_address = op.name == "san.trace" or value is op.named.get("pointer") or value is op.named.get("mask")
            readers[value].add(_ADDRESS if is_address else reader)
            deepest[value] = max(deepest[value], depth)
    return reread


def choose_kept(body: Region) -> set[Value]:
    ops = _in_order(body, 0)
    reread = _reread_values(ops)
    chains: dict[Value, frozenset[Op]] = defaultdict(frozenset)
    kept = set()
    for op, _ in ops:
        if op.name == "tile.gather":  # a loop may take a few lanes at a time from a large tile
            kept.add(under_views(op.operands[0]))
        if not (is_lazy(op) and op.results and op.result.type.shape):
            continue
        value = op.result
        if op.name == "san.view" and value.type.is_float and as_transpose(op.attributes["bits"]):
            kept.add(op.operands[0])
        chain = frozenset({op}).union(*(chains[operand] for operand in op.operands if operand not in kept))
        costly = (
            value in reread
            and not value.type.is_pointer
            and sum(OPERATIONS[link.name].cost for link in chain) >= _WORTH_KEEPING
        )
        if costly or len(chain) > _LONGEST_CHAIN:
            kept.add(value)
        else:
            chains[value] = chain
    return kept
