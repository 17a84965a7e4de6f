"""Runs two configs that seem to disagree in float64, and reports the output in which they really do."""

from dataclasses import dataclass, replace

import torch

from triton_san.checks.agreement.host.outputs import ConfigRun, as_values, differ, least_difference
from triton_san.checks.agreement.host.workspaces import is_workspace
from triton_san.hooks.unseen import unseen
from triton_san.launch.authors import Author
from triton_san.launch.mismatches import wrong_result
from triton_san.launch.wide import WideMemory, flat, view_like, wide_dtype, wide_kernel
from triton_san.process.callers import user_frame
from triton_san.report.finding import Finding
from triton_san.report.recorder import recorder

_NOISE = 1e-5  # of the largest value


@dataclass(frozen=True)
class _Output:
    """What a wide launch left in one tensor."""

    values: torch.Tensor
    tags: torch.Tensor


def _run_wide(run: ConfigRun) -> dict[str, _Output] | str:
    """Returns the outputs, or why there are none."""
    kernel = wide_kernel(run.launch.executable)
    if obstacle := kernel.obstacle_in(run.launch):
        return obstacle
    by_storage: dict[int, WideMemory] = {}
    memory: list[WideMemory | None] = []
    for tensor in run.launch.tensors():
        if tensor is not None and (key := id(storage := tensor.untyped_storage())) not in by_storage:
            is_written = key in run.before.copies
            real = as_values(run.before.copy_of(storage), tensor.dtype) if is_written else flat(storage, tensor.dtype)
            tags = torch.zeros(len(real), dtype=torch.int64) if is_written else None
            by_storage[key] = WideMemory(real.to(wide_dtype(tensor.dtype), copy=True), tags)
        memory.append(None if tensor is None else by_storage[key])
    if fault := kernel.call_for(run.launch).run(memory):
        return fault
    return {
        name: _Output(view_like(one.values, tensor), view_like(one.authors, tensor))
        for name, (origin, tensor) in run.outputs().items()
        if (one := memory[origin]) and one.authors is not None
    }


def _is_same_work_split_otherwise(first: _Output, second: _Output) -> bool:
    """Whether the configs fill different elements, or leave partial sums that come to the same."""
    if not torch.equal(first.tags > 0, second.tags > 0):
        return True
    change = (first.values - second.values).nan_to_num(1, 1, 1)
    return float(change.sum().abs()) <= 1e-9 * float(change.abs().sum())


def _finding(first: ConfigRun, latest: ConfigRun, name: str, expected: _Output, found: _Output) -> Finding | None:
    tensor = latest.outputs()[name][1]
    is_clear = differ(expected.values, found.values, least_difference(tensor.dtype) / 2).any()
    if not is_clear or _is_same_work_split_otherwise(expected, found):
        return None
    wrong = differ(expected.values, found.values, _NOISE) & (found.tags > 0)
    if not wrong.any():
        return None
    finding = wrong_result(
        wide_kernel(latest.launch.executable).facts(latest.launch.facts()),
        Author.of(int(found.tags[wrong][0])),
        found.values,
        expected.values,
        wrong,
        found.tags,
        claim="depends on the autotune config, by more than rounding explains",
        other="the other config gives",
        notes=[f"the other config is {first.config}, and either may be the wrong one"],
        help="on a GPU the faster config decides the result; check each config's bounds and masks at these sizes",
    )
    return replace(finding, launched_at=user_frame())


def _may_differ(run: ConfigRun) -> bool:
    """Whether its results follow a random stream, ties, or the order in which programs come to an atomic."""
    habits = wide_kernel(run.launch.executable).habits
    is_ordered = any(site.traits.observes for site in run.launch.executable.description.sites)
    return habits.is_random or habits.is_stepped or habits.selects or is_ordered


def judge(first: ConfigRun, latest: ConfigRun, suspects: list[str]) -> bool:
    """Call this just after the latest launch. Returns whether the tuner's other configs may be left alone."""
    with unseen():
        suspects = [name for name in suspects if not is_workspace(latest.outputs()[name][1])]
        if not suspects or _may_differ(first) or _may_differ(latest):
            return bool(suspects)
        expected, found = _run_wide(first), _run_wide(latest)
        if isinstance(expected, str) or isinstance(found, str):
            kernel, reason = latest.launch.executable.description.name, expected if isinstance(expected, str) else found
            recorder.note_unchecked(f"why the autotune configs of {kernel} give different `{suspects[0]}`: it {reason}")
            return True
        findings = [_finding(first, latest, name, expected[name], found[name]) for name in suspects]
    for finding in filter(None, findings):
        recorder.report(finding)
    return any(findings)
