"""Whether a TileLang function fits the cards of `--arch` and `--fit`. Its compiler says what shared memory it needs."""

from collections.abc import Iterator
from typing import Any

import tilelang
import tvm

from triton_san import settings
from triton_san.cards import Excess, card_for
from triton_san.checks.limits.wording import describe, excess_finding
from triton_san.process.state import resettable
from triton_san.report.recorder import autotune_config, recorder

# By the id of a function, which each entry keeps alive
_verdicts: dict[int, tuple[Any, list[Excess]]] = resettable({})


def _excesses_on(arch: int, function: Any, options: dict[str, Any]) -> Iterator[Excess]:
    target = tvm.target.Target({"kind": "cuda", "arch": f"sm_{arch}{'a' * (arch >= 90)}"})
    try:
        with tvm.transform.PassContext(opt_level=3, config=options), target:
            artifact = tilelang.lower(function, target=target)
    except Exception as error:
        yield Excess(arch, str(error).strip().partition("\n")[0])
        return
    yield from _excesses_of(arch, artifact)


def _excesses_of(arch: int, artifact: Any) -> Iterator[Excess]:
    kernels = artifact.device_mod.functions.values()
    needed = max((int(kernel.attrs.get("dyn_shared_memory_buf", 0)) for kernel in kernels), default=0)
    if needed > card_for(arch).shared_memory:
        yield Excess(arch, "shared memory", needed, card_for(arch).shared_memory)


def check_fit(kernel: str, function: Any, options: dict[str, Any], artifact: Any) -> None:
    """Reports the cards that it misses, and raises for `--arch`. The autotuner passes over a config that raises."""
    if id(function) not in _verdicts:
        chosen = settings.current()
        found = [excess for arch in chosen.fit for excess in _excesses_on(arch, function, options)]
        found += _excesses_of(chosen.arch, artifact) if chosen.arch not in chosen.fit else ()
        _verdicts[id(function)] = function, found
    excesses = _verdicts[id(function)][1]
    if excesses and autotune_config.get() is None:
        recorder.report(excess_finding(kernel, excesses))
    for excess in excesses:
        if excess.arch == settings.current().arch:
            raise RuntimeError(f"{kernel} {describe(excess)}")
