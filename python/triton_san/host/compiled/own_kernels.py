"""Inductor compiles a copy of a user's kernel. The original takes its place, so that reports name the original."""

import gc
from types import SimpleNamespace
from typing import Any

from triton_san import settings
from triton_san.hooks.calls import Function
from triton_san.patching import Patches

_GENERATED = "torch._inductor.runtime.compile_tasks"

patches = Patches()


def _text(kernel: Any) -> str:
    """Without the name, which Inductor may change."""
    return kernel.src.partition("(")[2].strip()


def _original_of(copy: Any) -> Any:
    """On a hit in the cache, torch may not have traced the kernel. One that it did trace wins over a twin."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
    from triton.runtime import Autotuner, JITFunction

    def is_original(kernel: Any) -> bool:
        return (
            type(kernel) is JITFunction
            and not kernel.__module__.startswith(_GENERATED)
            and kernel.__name__ in copy.__name__
            and _text(kernel) == _text(copy)
        )

    traced = [one.fn if isinstance(one, Autotuner) else one for one in kernel_side_table.id_to_kernel.values()][::-1]
    return next(filter(is_original, traced), None) or next(filter(is_original, gc.get_objects()), copy)


@patches.wrap("torch._inductor.runtime.triton_heuristics:CachingAutotuner.__init__", "report a copy as its original")
def _use_original(stock: Function, tuner: Any, kernel: Any, *args: Any, **options: Any) -> None:
    stock(tuner, _original_of(kernel) if options.get("custom_kernel") else kernel, *args, **options)


@patches.wrap("torch._inductor.runtime.triton_heuristics:CachingAutotuner.autotune_to_one_config", "count configs")
def _count_configs(stock: Function, tuner: Any, *args: Any, **kwargs: Any) -> None:
    from triton_san.host.definitions import note_configs

    tried = tuner.launchers if settings.current().autotune == "all" else tuner.launchers[:1]
    note_configs(SimpleNamespace(base_fn=tuner.fn.fn), [launcher.config for launcher in tried], have_run=True)
    stock(tuner, *args, **kwargs)


def install() -> None:
    patches.apply()
