"""Finds what a kernel may do to each tensor, so that a launch keeps no books on those that it only reads."""

from triton_san.abi import Operation, Use
from triton_san.analysis.flow import accesses
from triton_san.ir.core import Kernel, Op, walk


def _use(access: Op) -> Use:
    operation: Operation = access.attributes["operation"]
    if operation == Operation.ADD and not access.attributes["observes"] and access.result.type.size >= 4:
        return Use.COUNTS_32 if access.result.type.size == 4 else Use.COUNTS_64
    if operation.atomic:
        use = Use.WRITES_ATOMICALLY if operation.writes else Use(0)
        if not operation.writes or access.attributes["observes"]:
            use |= Use.READS_ATOMICALLY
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
