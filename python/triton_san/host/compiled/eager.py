"""Runs what was given to torch.compile eagerly. The program's own kernels are launched, and checked, all the same."""

import functools
import inspect
from typing import Any

from triton_san.hooks.calls import Function
from triton_san.patching import Patches
from triton_san.report.recorder import recorder

_WITHOUT_KERNELS = ("eager", "aot_eager", "aot_eager_decomp_partition", "cudagraphs")

patches = Patches()


def _generates_kernels(backend: Any) -> bool:
    """Torch compiles its own control-flow operators too, with backends that only run the graph."""
    return backend not in _WITHOUT_KERNELS and getattr(backend, "__module__", "") != "torch._dynamo.backends.debugging"


def _note_skipped(backend: Any) -> None:
    if _generates_kernels(backend):
        recorder.note_unchecked("the kernels that torch.compile would generate, as --eager was given")


@patches.wrap("torch:compile", "run eagerly, under --eager")
def _compile_nothing(stock: Function, model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile_nothing, stock, **options)
    if options.get("disable"):
        return model
    if not inspect.isfunction(model):
        _note_skipped(options.get("backend"))
        return model

    @functools.wraps(model)
    def run_eagerly(*args: Any, **kwargs: Any) -> Any:
        _note_skipped(options.get("backend"))  # only now: libraries decorate much that a program never calls
        return model(*args, **kwargs)

    return run_eagerly
