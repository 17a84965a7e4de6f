"""Replaces the timing in Inductor's tuners: each config runs once, all take equally long, and the first is chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from triton_san import settings
from triton_san.hooks.calls import Function, intercepted
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.report.finding import Finding
from triton_san.report.kinds import Fact
from triton_san.report.recorder import SetAside, recorder

_TIME = 1.0
_WITHOUT_LAUNCH = 0.1
_BENCHMARKER = "torch._inductor.runtime.benchmarking:benchmarker"

patches = Patches()


@patches.wrap("torch._inductor.runtime.triton_heuristics:CachingAutotuner.bench", "check each config, and time none")
def _try_config(stock: Function, tuner: Any, launcher: Any, *args: Any, with_profiler: Any = None, **kw: Any) -> float:
    """On the launch's real arguments. The first config needs no trial, as the launch itself will use it."""
    from triton_san.host.definitions import name_config
    from triton_san.launch.trials import Snapshot

    if settings.current().autotune == "all" and launcher not in tuner.launchers[:1]:
        with Snapshot((*args, *kw.values())).trial(name_config(launcher.config)):
            tuner.reset_to_zero_args(*args, **kw)
            launcher(*args, **kw, stream=torch._C._cuda_getCurrentRawStream(0))
    return _TIME


@patches.wrap("torch._inductor.select_algorithm:AlgorithmSelectorCache.__call__", "choose a template over a library")
def _choose_among_templates(stock: Function, selector: Any, name: str, choices: Any, *args: Any, **kwargs: Any) -> Any:
    """A GPU might choose either, and only a template has anything to check."""
    from torch._inductor.select_algorithm import TritonTemplateCaller

    templates = [choice for choice in choices if isinstance(choice, TritonTemplateCaller)]
    kept = templates if settings.current().autotune == "all" else templates[:1]
    return stock(selector, name, kept or choices, *args, **kwargs)


@dataclass
class _Trials:
    """The launches that Inductor makes while it compiles, on tensors that it makes up."""

    count: int = 0
    has_integers: bool = True  # the latest one has, so that even its addresses may come from made-up values


_trials: ContextVar[_Trials | None] = ContextVar("trials", default=None)


def _watch_trial(launch: events.Launch, proceed: events.Proceed) -> None:
    """An invented integer may be used as an index that no input of the program's would give."""
    if trials := _trials.get():
        has_integers = any(isinstance(one, torch.Tensor) and not one.is_floating_point() for one in launch.arguments)
        trials.count, trials.has_integers = trials.count + 1, has_integers
    proceed(launch)


@contextmanager
def trials() -> Iterator[None]:
    token = _trials.set(_Trials())
    events.interpose(events.LaunchStage.TRIALS, _watch_trial)
    try:
        yield
    finally:
        _trials.reset(token)
        if not _trials.get():
            events.withdraw(_watch_trial)


@patches.wrap(f"{_BENCHMARKER}.benchmark_gpu", "run a template's config once")
@patches.wrap(f"{_BENCHMARKER}.benchmark_cpu", "run a template's config once")
def _run_once(stock: Function, function: Function, *args: Any, **options: Any) -> Any:
    """Each launch counts as equally long, so Inductor fuses whatever it can."""
    current = _trials.get()
    before = current.count if current else 0
    intercepted(function)()
    time = _TIME * max(current.count - before, _WITHOUT_LAUNCH) if current else _TIME
    return [time] if options.get("return_mode") == "all" else time


def _unless_invented(finding: Finding) -> Finding | SetAside:
    current = _trials.get()
    is_trusted = not current or (finding.has(Fact.SIZES_DECIDE) and not current.has_integers)
    return finding if is_trusted else SetAside("Inductor tried a config on values that it made up")


def install() -> None:
    recorder.rewriters.append(_unless_invented)
    patches.apply()
