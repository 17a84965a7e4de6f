"""Reports the launches that the card refuses, and asks `fitting` about the cards of `--fit`."""

import math
from functools import cache
from typing import Any

from triton_san import settings
from triton_san.cards import MOST_THREADS
from triton_san.checks.limits import wording
from triton_san.checks.limits.host import tuners
from triton_san.launch import events, tuning
from triton_san.launch.events import Condition, Grid, Launch, LaunchStage, Proceed
from triton_san.report.recorder import autotune_config, recorder


def _report_grid(launch: Launch, refuse: Proceed) -> None:
    if launch.executable.target.tool:
        recorder.report(
            wording.grid_finding(
                launch.executable.description.name, launch.grid, launch.executable.grid_limits, settings.current().arch
            )
        )
    refuse(launch)


def _report_excess(kernel: str, resource: str, needed: int, limit: int, configs: int = 0) -> None:
    excess = wording.Excess(settings.current().arch, resource, needed, limit)
    recorder.report(wording.excess_finding(kernel, [excess], configs))


def _check_warps(metadata: Any) -> None:
    """Reports too many threads, just before Triton raises. A tuner passes over such a config."""
    if metadata.num_warps * metadata.warp_size > MOST_THREADS and metadata.sanitizer and autotune_config.get() is None:
        _report_excess(metadata.description["name"], "threads", metadata.num_warps * metadata.warp_size, MOST_THREADS)


def _report_exhausted(call: Any, error: Any) -> None:
    _report_excess(call.tuner.base_fn.__name__, error.name, error.required, error.limit, len(call.tuner.configs))


def _add_conditions(executable: Any, source: Any, metadata: Any, conditions: list[Condition]) -> None:
    from triton_san.checks.limits.host import fitting
    from triton_san.launch.conditions import residents_of

    chosen, name = settings.current(), executable.description.name
    excesses = cache(lambda: fitting.excesses_of(source, metadata))

    def fit_cards(grid: Grid, stream: Any) -> None:
        if autotune_config.get() is None:  # `tuners` judges a tuner's configs together
            fitting.refuse(name, excesses())

    def hold_all_programs(grid: Grid, stream: Any) -> None:
        if math.prod(grid) > (residents := residents_of(metadata)):
            recorder.report(wording.cooperative_finding(name, grid, metadata.num_warps, residents, chosen.arch))

    if chosen.fit and executable.target.tool and hasattr(source, "fn"):
        conditions.append(fit_cards)
    elif chosen.fit and executable.target.tool:
        recorder.note_unchecked(f"--fit needs the source of {name}, which was compiled from a file of IR")
    if metadata.launch_cooperative_grid and chosen.cuda:
        conditions.append(hold_all_programs)


def _fit_tilelang(name: str, function: Any, options: dict[str, Any]) -> None:
    if settings.current().fit:
        from triton_san.checks.limits.host import tilelang

        tilelang.check_fit(name, function, options)


def install() -> None:
    events.grid_refusals.add(LaunchStage.ARGUMENTS, _report_grid)
    events.kernel_loading.listen(_check_warps)
    events.kernel_prepared.listen(_add_conditions)
    events.tilelang_called.listen(_fit_tilelang)
    tuning.tuner_exhausted.listen(_report_exhausted)
    tuning.tuner_called.listen(tuners.check_configs)
    tuning.vetoes.append(tuners.misses_a_card)
