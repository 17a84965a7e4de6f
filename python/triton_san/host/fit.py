"""`--fit` for an autotuned kernel, which runs on a card if one of its configs does, and `metadata.shared`."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from triton_san import settings
from triton_san.patching import Patches

_ASKED_IN_PASSING = ("triton.compiler.", "torch._inductor.")  # they read it of every kernel, for a driver's sake

patches = Patches()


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
    """None if a config fits."""
    from triton_san.launch import fitting

    misses = []
    for kernel in _compiled(call, configs):
        if not (excess := fitting.excess_on(arch, kernel.src, kernel.metadata)):
            return None
        misses.append((excess, kernel))
    if not misses:
        return None
    excess, kernel = min(misses, key=lambda miss: miss[0].needed / miss[0].limit if miss[0].needed else sys.maxsize)
    return fitting.with_remedy(excess, kernel.src, kernel.metadata)


def check_configs(call: Any) -> None:
    """For a call of a tuner, as `host/autotune.py` describes it."""
    from triton_san.compile.options import CompileOptions
    from triton_san.launch import fitting

    tuner, chosen = call.tuner, settings.current()
    if call.kwargs.get("warmup") or not CompileOptions.of(chosen).target(tuner.base_fn.__name__).tool:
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


def fits_all(call: Any, config: Any) -> bool:
    return not any(_nearest_miss(call, [config], arch) for arch in settings.current().fit)


@patches.wrap("triton.compiler.compiler:CompiledKernel.__init__", "give a kernel's true shared memory when asked")
def _with_true_shared_memory(stock: Any, kernel: Any, source: Any, *args: Any, **kwargs: Any) -> None:
    def shared(metadata: Any) -> int:
        if str(sys._getframe(1).f_globals.get("__name__")).startswith(_ASKED_IN_PASSING):
            return 0
        from triton_san.compile.nvidia import needs_of

        needs = needs_of(source, metadata, arch := settings.current().arch)
        if needs.refusal:
            raise RuntimeError(f"{metadata.name} does not compile for sm_{arch}: {needs.refusal}")
        return needs.shared_memory

    stock(kernel, source, *args, **kwargs)
    if hasattr(kernel.metadata, "sanitizer") and hasattr(source, "fn"):
        plain = type(kernel.metadata)
        kernel.metadata = type(plain.__name__, (plain,), {"shared": property(shared)})(*kernel.metadata)
