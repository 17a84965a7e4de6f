"""Gives a compiled kernel's `metadata.shared` the value that it has on the card, when the program asks for it."""

import sys
from typing import Any

from triton_san import settings
from triton_san.cards import arch_name
from triton_san.patching import Patches

_ASKED_IN_PASSING = ("triton.compiler.", "torch._inductor.")  # they read it of every kernel, for a driver's sake

patches = Patches()


@patches.wrap("triton.compiler.compiler:CompiledKernel.__init__", "give a kernel's true shared memory when asked")
def _with_true_shared_memory(stock: Any, kernel: Any, source: Any, *args: Any, **kwargs: Any) -> None:
    def shared(metadata: Any) -> int:
        if str(sys._getframe(1).f_globals.get("__name__")).startswith(_ASKED_IN_PASSING):
            return 0
        from triton_san.compile.nvidia import needs_of

        needs = needs_of(source, metadata, arch := settings.current().arch)
        if needs.refusal:
            raise RuntimeError(f"{metadata.name} does not compile for {arch_name(arch)}: {needs.refusal}")
        return needs.shared_memory

    stock(kernel, source, *args, **kwargs)
    if hasattr(kernel.metadata, "sanitizer") and hasattr(source, "fn"):
        plain = type(kernel.metadata)
        kernel.metadata = type(plain.__name__, (plain,), {"shared": property(shared)})(*kernel.metadata)
