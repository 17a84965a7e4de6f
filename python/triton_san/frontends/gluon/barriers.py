"""Puts a barrier wherever Triton's compiler does, since those order global memory too.

It adds one before an operation on shared memory that conflicts with another since the last barrier, on any path, and
inside each operation that passes data between warps. In doubt there is a barrier too many here, never one too few.
"""

from typing import NamedTuple

from triton_san.frontends.gluon.views import PLACEMENT, VIEWS, Storage, View
from triton_san.ir.core import Block, Op, Region, Value
from triton_san.ir.traits import CONTROL, OPERATIONS

_READERS = (
    *("ttg.local_load", "ttg.local_gather", "ttng.warp_group_dot", "ttng.tmem_load"),
    *(f"ttng.async_tma_{name}" for name in ("copy_local_to_global", "reduce", "scatter")),
)
_UNTOUCHING = (*VIEWS, "ttg.local_dealloc", "ttng.warp_group_dot_wait")
_ALWAYS = ("ttng.arrive_barrier", "ttng.async_tma_store_wait", "ttg.async_wait", "ttng.tmem_store")
_BY_ONE_THREAD = ("ttng.init_barrier", "ttng.inval_barrier", "ttng.barrier_expect")
_TMA_LOADS = ("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")


class _Use(NamedTuple):
    name: str  # of the operation
    storage: Storage

    def needs_barrier_before(self, later: "_Use") -> bool:
        if self.name in _BY_ONE_THREAD and later.name in _BY_ONE_THREAD:
            return False
        if self.name in _TMA_LOADS and later.name == "ttng.wait_barrier":
            return False
        return self.storage.overlaps(later.storage) and not (self.name in _READERS and later.name in _READERS)


class _Analysis:
    def __init__(self, views: dict[Value, View]) -> None:
        self.views = views
        self.preceded: set[Op] = set()
        self.blocks: dict[Block, None] = {}

    def _uses(self, op: Op) -> set[_Use]:
        touched = [*op.operands, *op.results] if op.operands and op.name not in (*_UNTOUCHING, *OPERATIONS) else []
        return {_Use(op.name, self.views[value].storage) for value in touched if value in self.views}

    def _control(self, op: Op, pending: set[_Use]) -> set[_Use]:
        if op.name == "san.fork":
            self.visit(op.regions[0], set())
            return set()
        while True:
            after = pending.union(*(self.visit(region, pending) for region in op.regions))
            if after == pending or op.name not in ("scf.for", "scf.while"):
                return after
            pending = after

    def visit(self, region: Region, pending: set[_Use]) -> set[_Use]:
        """Returns the uses since the last barrier, at the region's end."""
        for block in region:
            self.blocks[block] = None
            earlier = pending if len(region) > 1 else set()
            for op in block.ops:
                uses = self._uses(op)
                has_scratch = PLACEMENT in op.attributes and not (op.results and op.result in self.views)
                if op.name in _ALWAYS or has_scratch or any(a.needs_barrier_before(b) for a in pending for b in uses):
                    self.preceded.add(op)
                if op in self.preceded or op.name == "san.barrier":
                    pending = set()
                pending = self._control(op, pending) if op.name in CONTROL else pending | uses
            pending = pending | earlier
        return pending


def insert_barriers(body: Region, views: dict[Value, View]) -> None:
    analysis = _Analysis(views)
    analysis.visit(body, set())
    for block in analysis.blocks:
        ops, block.ops = block.ops, []
        for op in ops:
            block.ops += [Op("san.barrier", stack=op.stack), op] if op in analysis.preceded else [op]
