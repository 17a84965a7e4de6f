"""The stages from a kernel's IR, whatever its language, to LLVM IR and a cached shared object."""

import json
from collections.abc import Callable
from pathlib import Path

from triton_san.cards import is_amd
from triton_san.compile import generation, keys, toolchain
from triton_san.compile.store import Store
from triton_san.description import Description
from triton_san.ir.core import Kernel
from triton_san.target import Target


def to_llvm(kernel: Kernel, target: Target) -> tuple[str, Description]:
    """The kernel is changed on the way."""
    # A process that finds its kernels in the cache needs none of these.
    from triton_san import checks
    from triton_san.analysis.effects import find_uses
    from triton_san.analysis.induction import carry_scalars
    from triton_san.analysis.origins import track_origins
    from triton_san.analysis.waits import mark_waits
    from triton_san.frontends.amd.arithmetic import adapt
    from triton_san.ir.verifier import verify
    from triton_san.lowering.inspection.variables import mark_variables
    from triton_san.lowering.module import lower
    from triton_san.lowering.numerics.products import fold_accumulations

    if is_amd(target.numerics.arch):
        adapt(kernel)
    verify(kernel)
    fold_accumulations(kernel, target)
    if target.variables:
        mark_variables(kernel)
    carry_scalars(kernel)
    track_origins(kernel)
    mark_waits(kernel)
    uses = find_uses(kernel)
    taints = checks.instrument(kernel, target)
    return lower(kernel, target, uses, taints)


def build(name: str, key: str, read_kernel: Callable[[], Kernel], target: Target) -> tuple[bytes, Description]:
    """From the cache, if it can be. `key` must cover the kernel's source and `CompileOptions.key`."""
    store = Store(keys.digest(key, target.tool, target.variant))
    if files := store.get_group("kernel.json"):
        code, fields = (Path(files[file]).read_bytes() for file in ("kernel.so", "kernel.json"))
        return code, Description.from_json(json.loads(fields))
    with generation.step(name):
        text, description = to_llvm(read_kernel(), target)
        code = toolchain.build(text, target)
    contents = {"kernel.so": code, "kernel.json": json.dumps(description.to_json())}
    store.put_group("kernel.json", {file: store.put(data, file) for file, data in contents.items()})
    return code, description
