"""The pipeline, as the stages that Triton's compiler runs and caches."""

from collections.abc import Callable
from typing import Any

from triton.backends.compiler import Language

from triton_san.analysis.resources import surely_fits
from triton_san.cards import card_for
from triton_san.compile import generation, pipeline, toolchain, workers
from triton_san.compile.options import CompileOptions
from triton_san.frontends.triton import descriptors, generator
from triton_san.frontends.triton.normalize import read_kernel
from triton_san.lowering.numerics.products import depends_on_warps

_READ_BY_LOWERING = ("generic_ttir", "reads_warps", "num_stages", "num_warps", "enable_fp_fusion", "debug")


def _lower(options: CompileOptions, is_gluon: bool, metadata: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns a kernel's LLVM IR, and what to add to its metadata."""
    kernel = read_kernel(metadata["generic_ttir"])
    facts = {
        "reads_warps": metadata["reads_warps"] or depends_on_warps(kernel),
        "surely_fits": not is_gluon and surely_fits(kernel, card_for(options.arch), metadata["num_stages"]),
    }
    text, description = pipeline.to_llvm(kernel, options.triton_target(kernel.name, kernel.symbol, metadata))
    return text, facts | {"name": kernel.symbol, "shared": 0, "description": description.to_json()}


def stages(language: Language, options: CompileOptions) -> dict[str, Callable[[Any, dict[str, Any]], Any]]:
    is_gluon = language == Language.GLUON
    toolchain.warm_up()
    generation.patches.apply()

    def simplify(module: Any, metadata: dict[str, Any]) -> Any:
        metadata["reads_warps"] = generation.has_read_warps()
        metadata["descriptors"] = descriptors.count_made(module)
        return (generator.simplify_gluon if is_gluon else generator.simplify)(module)

    def to_llvm(module: Any, metadata: dict[str, Any]) -> str:
        metadata["generic_ttir"] = generator.print_generic(module)
        text, facts = workers.call(_lower, options, is_gluon, {name: metadata[name] for name in _READ_BY_LOWERING})
        metadata.update(facts)
        return text

    def link(text: str, metadata: dict[str, Any]) -> bytes:
        return toolchain.build(
            text, options.target(metadata["description"]["name"], metadata["debug"], metadata["name"])
        )

    # Triton looks for the first stage by the name that its version gives the language's IR.
    first = {"glir": lambda module, _: module, "ttgir": simplify} if is_gluon else {"ttir": simplify}
    return {name: generation.step()(stage) for name, stage in (first | {"llir": to_llvm, "so": link}).items()}
