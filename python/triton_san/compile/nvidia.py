"""Asks Triton's own NVIDIA compiler what a kernel needs of a card. That takes no GPU.

Its pipeline is stopped before the lowering to LLVM, which is most of its time and allocates no more memory.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.compiler.errors import CompilationError

from triton_san.cards import DESCRIPTORS_FROM, GATHERS_FROM, WARP_SIZE, arch_name, card_for, is_amd
from triton_san.compile import keys
from triton_san.compile.store import Store
from triton_san.patching import Patches
from triton_san.process.progress import ticking
from triton_san.process.selection import selection

_OPTIONS = (
    *("num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion", "debug", "launch_pdl", "clc"),
    *("min_shared_mem", "default_dot_input_precision"),
    *("waves_per_eu", "matrix_instr_nonkdim", "kpack", "schedule_hint"),  # AMD's, whose compiler is asked alike
)
_FILE = "needs.json"

patches = Patches()


@dataclass(frozen=True)
class Needs:
    shared_memory: int = 0
    tensor_memory: int = 0  # in columns
    warps: int = 0  # with those that warp specialisation adds
    refusal: str | None = None  # why it doesn't compile for the card


class _Allocated(Exception):
    """Carries the passes so far out of the stage that was gathering them, and a function that adds the lowering."""


@patches.wrap("triton._C.libtriton:amd.passes.ttgpuir.add_to_llvmir", "stop AMD's compiler once it has allocated")
@patches.wrap("triton._C.libtriton:nvidia.passes.ttgpuir.add_to_llvmir", "stop NVIDIA's compiler once it has allocated")
def _stop_before_llvm(stock: Any, manager: Any, *args: Any) -> Any:
    if selection.arch:
        raise _Allocated(manager, partial(stock, manager, *args))
    return stock(manager, *args)


def _compile(source: Any, given: dict[str, Any], arch: int) -> Needs:
    from triton.backends.amd.compiler import HIPBackend
    from triton.backends.nvidia.compiler import CUDABackend

    if is_amd(arch):
        backend = HIPBackend(target := GPUTarget("hip", arch_name(arch), card_for(arch).warp_size))
    else:
        backend = CUDABackend(target := GPUTarget("cuda", arch, WARP_SIZE))
    options = backend.parse_options({**given, "arch": arch_name(arch) if is_amd(arch) else f"sm{arch}"})
    context, stages, metadata = ir.context(), dict[str, Any](), {"target": target, **vars(options)}
    ir.load_dialects(context)
    backend.load_dialects(context)
    backend.add_stages(stages, options, source.language)
    module = source.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    try:
        for name, stage in stages.items():
            module = stage(module, metadata)
            if name == "ttir" and DESCRIPTORS_FROM <= arch < GATHERS_FROM and _gathers(str(module)):
                return Needs(refusal=f"a descriptor's gather and scatter need sm_{GATHERS_FROM}")  # only ptxas says so
    except _Allocated as stop:
        manager, add_lowering = stop.args
        if source.language == Language.GLUON and "async_copy_global_to_local" in str(module):
            add_lowering()  # only this refuses a copy whose pieces are too small
        manager.run(module, "triton-san")
    return Needs(
        module.get_int_attr("ttg.shared"),
        module.get_int_attr("ttg.tensor_memory_size") or 0,
        module.get_int_attr("ttg.total-num-warps") or options.num_warps,
    )


def _gathers(text: str) -> bool:
    return "tt.descriptor_gather" in text or "tt.descriptor_scatter" in text


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(getattr(error, "error_message", None) or error).strip().partition("\n")[0] or type(error).__name__


def needs_of(source: Any, metadata: Any, arch: int, **changes: int) -> Needs:
    """Of a kernel that we have compiled, with its own specialisation and options but for `changes`."""
    options = {name: getattr(metadata, name) for name in _OPTIONS if hasattr(metadata, name)} | changes
    store = Store(keys.digest(keys.toolchain_key(), source.hash(), options, arch))
    if files := store.get_group(_FILE):
        return msgspec.json.decode(Path(files[_FILE]).read_bytes(), type=Needs)
    patches.apply()
    outer, selection.arch = selection.arch, arch  # for `tl.target_info` too
    try:
        with ticking(source.name, f"compiling for {arch_name(arch)}"):
            needs = _compile(source, options, arch)
    except (CompilationError, ValueError, RuntimeError) as error:
        return Needs(refusal=_reason(error))
    finally:
        selection.arch = outer
    store.put_group(_FILE, {_FILE: store.put(msgspec.json.encode(needs), _FILE)})
    return needs
