"""`--fit` for a TileLang function, whose own compiler says how much shared memory it needs."""

from collections.abc import Iterator
from typing import Any

import tilelang
import tvm

from triton_san import settings
from triton_san.cards import card_for
from triton_san.checks.limits.wording import Excess, excess_finding
from triton_san.process.state import resettable
from triton_san.report.recorder import autotune_config, recorder

# By the id of a function, which each entry keeps alive
_verdicts: dict[int, tuple[Any, list[Excess]]] = resettable({})


def _excesses_on(arch: int, function: Any, options: dict[str, Any]) -> Iterator[Excess]:
    target = tvm.target.Target({"kind": "cuda", "arch": f"sm_{arch}{'a' * (arch >= 90)}"})
    try:
        with tvm.transform.PassContext(opt_level=3, config=options), target:
            kernels = tilelang.lower(function, target=target).device_mod.functions.values()
    except Exception as error:
        yield Excess(arch, str(error).strip().partition("\n")[0])
        return
    needed = max((int(kernel.attrs.get("dyn_shared_memory_buf", 0)) for kernel in kernels), default=0)
    if needed > card_for(arch).shared_memory:
        yield Excess(arch, "shared memory", needed, card_for(arch).shared_memory)


def check_fit(kernel: str, function: Any, options: dict[str, Any]) -> None:
    """Reports the cards that it misses, and raises for `--arch`. The autotuner passes over a config that raises."""
    if id(function) not in _verdicts:
        found = [excess for arch in settings.current().fit for excess in _excesses_on(arch, function, options)]
        _verdicts[id(function)] = function, found
    excesses = _verdicts[id(function)][1]
    if excesses and autotune_config.get() is None:
        recorder.report(excess_finding(kernel, excesses))
    for excess in excesses:
        if excess.arch == settings.current().arch:
            raise RuntimeError(f"{kernel} {excess.describe()}")
