"""The stages from Triton's IR to a shared object."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton.backends.compiler import Language

from triton_san import settings
from triton_san.abi import Checks
from triton_san.backend import cache, generation, runtime, toolchain
from triton_san.backend.store import Store
from triton_san.description import Description
from triton_san.lowering.target import Target
from triton_san.report.suppressions import matches

_SHARED_BYTES = 1024  # programs divide by this to estimate occupancy


def checks_for(kernel: str) -> Checks:
    chosen = settings.current()
    included = not chosen.kernel_names or any(matches(pattern, [kernel]) for pattern in chosen.kernel_names)
    if not included or any(matches(pattern, [kernel]) for pattern in chosen.excluded_kernel_names):
        return Checks.NONE
    return {"asan": Checks.ADDRESS, "tsan": Checks.THREAD, None: Checks.NONE}[chosen.tool]


def _keeps_variables() -> bool:
    tritons_switch = os.environ.get("LLVM_EXTRACT_DI_LOCAL_VARIABLES", "0").lower()
    return settings.current().debug or tritons_switch in ("1", "true", "on")


def key() -> str:
    chosen = settings.current()
    choices = chosen.tool, chosen.instrument_all, chosen.kernel_names, chosen.excluded_kernel_names
    return cache.digest(cache.toolchain_key(), runtime.level(), _keeps_variables(), choices)


def _target(name: str, debug: bool, unwritten: frozenset[int] = frozenset()) -> Target:
    checks = checks_for(name)
    return Target(
        checks,
        runtime.level(),
        has_function=lambda function: runtime.find_function(function) is not None,
        assertions=debug or checks == Checks.ADDRESS,
        instrument_all=settings.current().instrument_all and checks != Checks.NONE,
        variables=_keeps_variables(),
        unwritten=unwritten,
    )


def _lower(text: str, debug: bool, unwritten: frozenset[int] = frozenset()) -> tuple[str, Description]:
    from triton_san.lowering.module import lower
    from triton_san.ttir.normalize import read_kernel

    kernel = read_kernel(text)
    return lower(kernel, _target(kernel.name, debug, unwritten))


def stages(language: Language) -> dict[str, Callable[[Any, dict[str, Any]], Any]]:
    from triton_san.ttir import frontend

    if language != Language.TRITON:
        # The front end refuses Gluon, and can name the kernel. Triton first looks for its stage, by either name.
        return dict.fromkeys(("glir", "ttgir"), lambda module, _: module)
    toolchain.warm_up()
    generation.install()

    def to_llvm(module: Any, metadata: dict[str, Any]) -> str:
        metadata["generic_ttir"] = frontend.print_generic(module)
        text, description = _lower(metadata["generic_ttir"], metadata["debug"])
        metadata.update(name=description.name, shared=_SHARED_BYTES, description=description)  # Triton saves its `vars`
        return text

    def simplify(module: Any, metadata: dict[str, Any]) -> Any:
        metadata["reads_warps"] = generation.has_read_warps()
        return frontend.simplify(module)

    def link(text: str, metadata: dict[str, Any]) -> bytes:
        return toolchain.build(text, _target(metadata["name"], metadata["debug"]))

    return {name: generation.step()(stage) for name, stage in (("ttir", simplify), ("llir", to_llvm), ("so", link))}


def build_variant(metadata: Any, unwritten: frozenset[int]) -> tuple[bytes, Description]:
    """The kernel again, following what it loads from the given tensors. Few launches need it."""
    manager = Store(cache.digest(metadata.hash, sorted(unwritten)))
    files = manager.get_group("variant.json")
    if not files:
        with generation.step(metadata.name):
            text, description = _lower(metadata.generic_ttir, metadata.debug, unwritten)
            code = toolchain.build(text, _target(metadata.name, metadata.debug))
        contents = {"variant.so": code, "variant.json": json.dumps(description, default=vars)}
        manager.put_group("variant.json", {name: manager.put(data, name) for name, data in contents.items()})
        return code, description
    return Path(files["variant.so"]).read_bytes(), Description.from_json(
        json.loads(Path(files["variant.json"]).read_bytes())
    )
