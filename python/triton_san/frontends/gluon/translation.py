"""Applies the rules for Gluon's operations to a kernel."""

from importlib import import_module

from triton_san.frontends.buffers.variables import promote_variables
from triton_san.frontends.gluon.barriers import insert_barriers
from triton_san.frontends.gluon.descriptors import Descriptor, expand_parameters
from triton_san.frontends.gluon.partitions import count_threads
from triton_san.frontends.gluon.shared import allocate
from triton_san.frontends.gluon.step import RULES, Results, Translator
from triton_san.frontends.gluon.views import ALLOCATIONS, find_views, is_view
from triton_san.ir.core import Builder, Kernel, Op, UnsupportedError, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import I32

for _name in ("gluon.operations", "gluon.mbarriers", "gluon.tma", "gluon.blackwell"):
    import_module(f"triton_san.frontends.{_name}")  # registers its rules


def translate(kernel: Kernel, warps: int, blocks: int) -> None:
    """`blocks` is the launch's `num_ctas`. They act as one program here."""
    ops = list(walk(kernel.body))
    if blocks > 1 and (first := next((op for op in ops if op.name == "ttng.init_barrier"), None)):
        raise UnsupportedError("an mbarrier in a cluster of blocks", first.stack)
    views, descriptors = find_views(kernel.body, is_placed=blocks == 1), expand_parameters(kernel)
    insert_barriers(kernel.body, views)
    threads = count_threads(kernel.body, warps)
    firsts = {op: op.operands[0] for op in ops if op.operands}
    for op in (op for op in ops if op.name in RULES):
        own_views = [views.get(value) for value in op.operands]
        op.attributes.update(threads=threads[op], shared=own_views, view=views.get(op.result) if op.results else None)
    opening: list[Op] = []
    step = Translator(opening, kernel.stack)
    for storage in dict.fromkeys(view.storage for view in views.values() if view.storage.exists_throughout):
        allocate(step, storage)

    def apply(builder: Builder, op: Op) -> Results:
        step.begin(builder, op, descriptors.get(firsts[op]) if op in firsts else None)
        if op.name == "tt.make_tensor_descriptor":
            descriptors[op.result] = Descriptor.made_by(op)
            descriptors[op.result].claim(step, "made", op.operands[:1])
        return RULES[op.name](step, op)

    for op in ops:
        for value in [*op.results, *(one for region in op.regions for block in region for one in block.arguments)]:
            value.type = I32 if is_view(value) and not value.made_by(*ALLOCATIONS) else value.type
    for block in kernel.body[1:]:
        for value in filter(is_view, block.arguments):
            value.type = I32
    rewrite(kernel.body, dict.fromkeys(RULES, apply))
    kernel.body[0].ops[:0] = opening
    promote_variables(kernel.body)
