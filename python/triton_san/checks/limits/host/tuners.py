"""`--fit` for an autotuned kernel, which runs on a card if one of its configs does."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from triton_san import settings
from triton_san.launch.refusals import excess_on


def _compiled(call: Any, configs: Iterable[Any]) -> Iterator[Any]:
    for config in configs:
        if config.pre_hook:  # it may set a descriptor's block
            config.pre_hook(call.named | config.all_kwargs())
        try:
            kernel = call.tuner.fn.run(*call.args, **call.kwargs | config.all_kwargs() | {"warmup": True})
        except Exception:  # its launch raises it again, between the hooks
            continue
        if kernel is not None:
            yield kernel


def _nearest_miss(call: Any, configs: list[Any], arch: int) -> Any:
    """The excess of the config that comes nearest to fitting, or None if one fits."""
    from triton_san.checks.limits.host import fitting

    misses = []
    for kernel in _compiled(call, configs):
        if not (excess := excess_on(arch, kernel.src, kernel.metadata)):
            return None
        misses.append((excess, kernel))
    if not misses:
        return None
    excess, kernel = min(misses, key=lambda miss: miss[0].needed / miss[0].limit if miss[0].needed else sys.maxsize)
    return fitting.with_remedy(excess, kernel.src, kernel.metadata)


def check_configs(call: Any) -> None:
    """Reports the cards on which none of a tuner's configs fits."""
    from triton_san.checks.limits.host import fitting
    from triton_san.compile.options import CompileOptions

    tuner, chosen = call.tuner, settings.current()
    if not chosen.fit or call.kwargs.get("warmup") or not CompileOptions.of(chosen).target(tuner.base_fn.__name__).tool:
        return
    # Triton chooses a config for each key, and compiles it again for other constants.
    constants = [repr(call.named.get(one.name)) for one in _parameters(tuner) if one.is_constexpr]
    verdicts, key = vars(tuner).setdefault("_triton_san_fit", {}), (call.key(), *constants)
    if key not in verdicts:
        configs = list(tuner.prune_configs(call.kwargs)) if len(tuner.configs) > 1 else tuner.configs
        verdicts[key] = [miss for arch in chosen.fit if (miss := _nearest_miss(call, configs, arch))], len(configs)
    fitting.refuse(tuner.base_fn.__name__, *verdicts[key])


def _parameters(function: Any) -> list[Any]:
    return function.params if hasattr(function, "params") else _parameters(function.fn)


def misses_a_card(call: Any, config: Any) -> bool:
    return any(_nearest_miss(call, [config], arch) for arch in settings.current().fit)
