"""Finds memory faults and races in Triton kernels, on a CPU, with LLVM's sanitizers.

PYTEST_DONT_REWRITE: under the triton-san command this is imported before pytest, which would otherwise warn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triton_san.host.api import active_tool, capture, trace
    from triton_san.report.finding import Finding, Frame, Site

__all__ = ["Finding", "Frame", "Site", "__version__", "active_tool", "capture", "trace"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """Every process under the command imports this package, and few use its API."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'report.finding' if name[0].isupper() else 'host.api'}"), name)
