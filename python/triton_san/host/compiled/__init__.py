"""torch.compile on the CUDA stand-in: Inductor generates the kernels that it would for the card, and they are checked.

Nothing else of this package is imported until the program imports torch's compiler.
"""

from functools import cache
from importlib import import_module

from triton_san import settings
from triton_san.patching.imports import before_import

PATCHING = ("dynamo", "inductor", "operators", "origins", "own_kernels", "tuning")


@cache
def _adapt_compiler() -> None:
    for name in (*PATCHING, "findings"):
        import_module(f"{__name__}.{name}").install()


def install() -> None:
    before_import("helion", lambda: import_module(f"{__name__}.helion").use_default_configs())
    if settings.current().eager:
        from triton_san.host.compiled import eager

        eager.patches.apply()
    else:
        for package in ("torch._dynamo", "torch._inductor"):
            before_import(package, _adapt_compiler)
