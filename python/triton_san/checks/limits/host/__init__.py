"""Reports the launches that the card refuses, and asks `fitting` about the cards of `--fit`."""

import math
from functools import cache
from traceback import walk_stack
from typing import Any

from triton_san import settings
from triton_san.cards import Excess, card_for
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
    excess = Excess(settings.current().arch, resource, needed, limit)
    recorder.report(wording.excess_finding(kernel, [excess], configs))


def _is_tried_by_inductor() -> bool:
    return any(frame.f_globals.get("__name__", "").startswith("torch._inductor.") for frame, _ in walk_stack(None))


def _report_refusal(source: Any, metadata: Any, excess: Excess) -> None:
    """Reports a kernel that is about to be refused, unless a tuner will pass over it."""
    from triton_san.checks.limits.host import fitting

    is_passed_over = excess.needed and (autotune_config.get() is not None or _is_tried_by_inductor())
    if metadata.sanitizer and not is_passed_over:
        others = fitting.excesses_of(source, metadata) if hasattr(source, "fn") else []
        excesses = [fitting.with_remedy(excess, source, metadata), *(one for one in others if one.arch != excess.arch)]
        recorder.report(wording.excess_finding(metadata.description["name"], excesses))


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
    if chosen.cuda and metadata.num_ctas > (most := card_for(chosen.arch).most_cluster):
        conditions.append(lambda grid, stream: _report_excess(name, "programs in a cluster", metadata.num_ctas, most))


def _fit_tilelang(name: str, function: Any, options: dict[str, Any], artifact: Any) -> None:
    from triton_san.checks.limits.host import tilelang

    tilelang.check_fit(name, function, options, artifact)


def install() -> None:
    events.grid_refusals.add(LaunchStage.ARGUMENTS, _report_grid)
    events.kernel_refused.listen(_report_refusal)
    events.kernel_prepared.listen(_add_conditions)
    events.tilelang_called.listen(_fit_tilelang)
    tuning.tuner_exhausted.listen(_report_exhausted)
    tuning.tuner_called.listen(tuners.check_configs)
    tuning.vetoes.append(tuners.misses_a_card)
