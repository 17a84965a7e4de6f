"""Finds what a kernel may do to each tensor, so that a launch keeps no books on those that it only reads."""

from triton_san.abi import Operation, Use
from triton_san.analysis.flow import Graph, accesses
from triton_san.ttir.ir import Kernel, Op, walk


def _use(access: Op) -> Use:
    operation: Operation = access.attributes["operation"]
    if operation == Operation.ADD and not access.attributes["observes"] and access.result.type.size >= 4:
        return Use.COUNTS_32 if access.result.type.size == 4 else Use.COUNTS_64
    if operation.atomic:
        use = Use.WRITES_ATOMICALLY if operation.writes else Use.READS_ATOMICALLY
    else:
        use = Use.WRITES if operation.writes else Use.READS
    return use | Use.WAITS if access.attributes.get("waited") else use


def find_uses(kernel: Kernel) -> list[Use]:
    """Also gives each access the attribute `observes`: it is an atomic, and its result is used."""
    used = {value for op in walk(kernel.body) for value in op.inputs}
    uses = [Use(0)] * (len(kernel.tensors) + 1)
    for access in accesses(kernel.body):
        access.attributes["observes"] = access.attributes["operation"].atomic and not used.isdisjoint(access.results)
        for origin in access.attributes["origins"]:
            uses[origin] |= _use(access)
    return uses


def mark_grid_axes(kernel: Kernel) -> None:
    """Gives each access the attribute `axes`: those of the grid that its address or mask can depend on."""
    graph = Graph(kernel.body, lambda op: op.inputs)
    ops = list(walk(kernel.body))
    for op in ops:  # what a branch or a loop gives also depends on its condition or bounds
        given = op.results + [value for region in op.regions for block in region for value in block.arguments]
        for value in op.operands[:3] if op.name in ("scf.for", "scf.if") else ():
            graph.outputs[value] += given
    ids = [op for op in ops if op.name == "tt.get_program_id"]
    reached = [graph.downstream(op.result for op in ids if op.attributes["axis"] == axis) for axis in range(3)]
    for access in accesses(kernel.body):
        inputs = {access.named["pointer"], access.named.get("mask")}
        access.attributes["axes"] = [axis for axis in range(3) if not reached[axis].isdisjoint(inputs)]
