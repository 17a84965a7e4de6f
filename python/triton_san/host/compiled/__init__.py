"""torch.compile on the CUDA stand-in: Inductor generates the kernels that it would for the card, and they are checked.

Nothing else of this package is imported until the program imports torch's compiler.
"""

import ctypes
from functools import cache
from importlib import import_module

from triton_san import settings
from triton_san.installation import native_file
from triton_san.patching.imports import before_import

PATCHING = ("dynamo", "inductor", "operators", "origins", "own_kernels", "tuning")


@cache
def without_driver() -> ctypes.CDLL:
    """It must be loaded before torch is; see runtime/torch/no_accelerator.cpp."""
    return ctypes.CDLL(str(native_file("libtriton_san_no_accelerator.so")), ctypes.RTLD_GLOBAL)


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
