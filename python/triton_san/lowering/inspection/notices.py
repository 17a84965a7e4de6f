"""The calls that checks add to a kernel, and the claims that no check has taken.

A claim is never passed on to LLVM, which would use a false one to delete a check.
"""

from contextlib import nullcontext

from triton_san.ir.core import Op
from triton_san.ir.traits import Role, names_of
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.registry import statement


@statement(*names_of(Role.CLAIM))
def _drop(function: Function, op: Op) -> None:
    pass


@statement("san.notify")
def _notify(function: Function, op: Op) -> None:
    """See `Builder.notify`."""
    site = function.add_site(op.stack, op.operands[0].type if op.operands else None, facts=op.attributes["facts"])
    words = function.constant_data(llvm.I64, op.attributes["words"]) if op.attributes["words"] else None
    with function.rarely(function.scalar(op.named["when"])) if op.named else nullcontext():
        function.call(op.attributes["function"], [function.worker, site, *map(function.in_memory, op.operands), words])
