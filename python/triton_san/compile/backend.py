"""Triton's backend class. Triton imports it at start-up, so it loads the rest only when it is used."""

from __future__ import annotations

from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

from triton import knobs
from triton.backends.compiler import BaseBackend, GPUTarget, Language

from triton_san import settings
from triton_san.cards import CLUSTERS_FROM, card_for

_FP8_FORMATS = ("fp8e4b15", "fp8e4b8", "fp8e4nv", "fp8e5", "fp8e5b16")


@dataclass(frozen=True)
class TritonOptions:
    """Those of Triton's CUDA backend, so that any launch that works there is accepted. Most mean nothing here."""

    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 32
    maxnreg: int | None = None
    ptx_version: int | None = None
    ptx_options: str | None = None
    ir_override: str | None = None
    enable_fp_fusion: bool = True
    enable_reflect_ftz: bool = True
    sched4reg: bool = False
    clc: bool = False
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    min_shared_mem: int | None = None
    supported_fp8_dtypes: tuple[str, ...] = _FP8_FORMATS
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "tf32"
    allowed_dot_input_precisions: tuple[str, ...] = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    extern_libs: Any = None
    debug: bool = False
    backend_name: str = "cpu"
    sanitize_overflow: bool = False
    arch: str = ""
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False
    enable_iisan: bool = False
    sanitizer: str | None = None

    def __post_init__(self) -> None:
        assert self.num_warps > 0 and self.num_warps & self.num_warps - 1 == 0, "num_warps must be a power of 2"

    def hash(self) -> str:
        return repr(self)


class CPUBackend(BaseBackend):
    binary_ext = "so"

    def __init__(self, target: GPUTarget) -> None:
        from triton_san.compile import cache
        from triton_san.compile.options import CompileOptions
        from triton_san.frontends.triton import host_calls

        super().__init__(target)
        cache.patches.apply()
        host_calls.patches.apply()
        self.settings = settings.current()
        self.compile_options = CompileOptions.of(self.settings)

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cpu" or (target.backend in ("cuda", "hip") and settings.current().cuda)

    def hash(self) -> str:
        return f"{self.target}-{self.compile_options.key()}"

    def parse_options(self, options: dict[str, Any]) -> Any:
        if self.target.backend == "hip":
            from triton_san.compile import rocm

            return rocm.parse_options(self.target, options, self.settings.tool)
        given = {
            field.name: options[field.name] for field in fields(TritonOptions) if options.get(field.name) is not None
        }
        is_cuda = self.target.backend == "cuda"
        fixed = {
            "backend_name": self.target.backend,
            "arch": f"sm{self.target.arch}" if is_cuda else self.target.arch,
            "sanitizer": self.settings.tool,
            "sanitize_overflow": False,  # it asserts on every wrap, hashes included
            "extern_libs": None,
        }
        if is_cuda and given.get("num_ctas", 1) > 1 and self.target.arch < CLUSTERS_FROM:
            raise ValueError(f"num_ctas > 1 requires NVIDIA SM90+ (Hopper), and the card is sm_{self.target.arch}")
        if is_cuda:
            given.setdefault("supported_fp8_dtypes", ("fp8e4b15", "fp8e5", *["fp8e4nv"] * (self.target.arch >= 89)))
            given.setdefault("enable_fp_fusion", knobs.language.default_fp_fusion)
            cores = card_for(self.target.arch).tensor_cores
            fixed["max_num_imprecise_acc_default"] = 2**30 if cores and cores.fp8_needs_warp_group else 0
        return TritonOptions(**given | fixed)

    def get_target_name(self, options: TritonOptions) -> str:
        return f"{self.target.backend}:{self.target.arch}"

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()

    def load_dialects(self, context: Any) -> None:
        if self.target.backend == "hip":
            from triton._C.libtriton import amd

            amd.load_dialects(context)

    def get_module_map(self) -> dict[str, ModuleType]:
        from triton_san.frontends.triton import generator

        if self.target.backend == "hip":
            from triton.backends.amd.compiler import HIPBackend

            return HIPBackend(self.target).get_module_map()
        return generator.module_map()

    def get_codegen_implementation(self, options: TritonOptions) -> dict[str, Any]:
        from triton.backends.nvidia.compiler import min_dot_size
        from triton.language.extra.cuda import convert_custom_float8_sm80

        from triton_san.frontends.triton import generator

        arch = self.target.arch if self.target.backend == "cuda" else 0
        hooks = generator.generator_hooks(keeps_claims=options.sanitizer == "asan", arch=arch)
        smallest = min_dot_size(self.target) if arch else lambda *_: (1, 1, 1)
        return {"min_dot_size": smallest, "convert_custom_types": convert_custom_float8_sm80, **hooks}

    def add_stages(self, stages: dict[str, Any], options: TritonOptions, language: Language) -> None:
        from triton_san.compile.stages import stages as ours

        stages.update(ours(language, self.compile_options))
