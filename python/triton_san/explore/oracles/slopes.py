"""Checks a custom function's backward pass against finite differences of its forward pass.

Only the twins of the inputs are moved, by far less than the real types could hold. So host code takes the same path,
and the differences are exact to some ten digits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.oracles.replays import KeptCall, can_be_kept, launches_since, side_of
from triton_san.hooks.arguments import Args, map_tensors
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.comparisons import Operand
from triton_san.host.wide.judge import WrittenResult
from triton_san.host.wide.session import WideRun
from triton_san.host.wide.verdicts import finite, norm
from triton_san.launch.authors import Author
from triton_san.launch.mismatches import wrong_result
from triton_san.patching import Patches
from triton_san.report import comparisons as section
from triton_san.report.finding import Finding

_STEP = 1e-6  # as a share of each element, so that a zero which must stay one does
_WRONG, _SMOOTH = 1e-2, 1e-3  # shares of the slope: by which it must be off, and by which its two sides may differ
_NOISE = 1e-6  # of the sum of the outputs' sizes
_CALLS_KEPT = 2  # for each function

patches = Patches()


class _NoSlopeError(Exception):
    """Finite differences say nothing about this call."""


@dataclass
class _Application:
    name: str
    call: KeptCall
    launches: int  # the mask of those of its backward pass, or else of its forward pass
    gradients: Args = ()  # of its outputs, if its backward pass ran
    launches_before_backward: int = 0


def _outputs(result: Any) -> Args:
    return result if isinstance(result, tuple) else (result,)


@dataclass
class _Slopes:
    """The slopes of one application's outputs, weighted by their gradients, along changes to one input."""

    run: WideRun
    application: _Application
    position: int
    sizes: float = field(init=False, default=0)

    def _total(self, change: Tensor | None) -> float:
        args, _ = self.application.call.fresh_arguments()
        if change is not None:
            with unseen():
                self.run.twins.of(args[self.position]).view(args[self.position]).add_(change, alpha=_STEP)
        result, total, self.sizes = self.application.call.run(_as_results(args), {}), 0.0, 0
        for output, gradient in zip(_outputs(result), self.application.gradients, strict=True):
            if gradient is not None:
                found, weights = side_of(self.run, output), side_of(self.run, gradient).wide
                if found.lineage.lost or found.lineage.is_stepped:
                    raise _NoSlopeError(found.lineage.lost or "its forward pass rounds to whole numbers")
                with unseen():
                    terms = finite(found.wide * weights)
                    total, self.sizes = total + float(terms.sum()), self.sizes + float(terms.abs().sum())
        return total

    def along(self, change: Tensor) -> float:
        with unseen():
            back = -change
        return (self._total(change) - self._total(back)) / (2 * _STEP)

    def is_smooth(self, change: Tensor, slope: float) -> bool:
        """It is not at a kink, such as a tie of maxima, or if it differs from call to call."""
        ahead = (self._total(change) - self._total(None)) / _STEP
        return abs(ahead - slope) <= _SMOOTH * abs(slope)


def _as_results(args: Args) -> Args:
    """A function may change its inputs in place, which torch forbids for leaves."""
    return map_tensors(lambda one: one.view_as(one).clone() if one.requires_grad and one.is_contiguous() else one, args)


def _claimed(gradient: Operand, change: Tensor) -> tuple[float, float]:
    """Returns the slope that a gradient gives, and the size that such a sum of its terms usually has."""
    with unseen():
        terms = finite(gradient.wide * change)
        return float(terms.sum()), norm(terms)


def _first_wrong(slopes: _Slopes, gradient: Operand, change: Tensor, error: float) -> tuple[int, float]:
    """Halves the elements until one is left. Returns it, and its true gradient."""
    first, end = 0, change.numel()
    while end - first > 1:
        middle = (first + end) // 2
        with unseen():
            part = torch.zeros(change.numel(), dtype=torch.float64)
            part[first:middle] = change.flatten()[first:middle]
            part = part.view(change.shape)
        early = slopes.along(part) - _claimed(gradient, part)[0]
        first, end, error = (first, middle, early) if abs(early) > abs(error) / 8 else (middle, end, error - early)
    with unseen():
        return first, float(gradient.wide.flatten()[first] + error / change.flatten()[first])


class SlopeOracle:
    """Keeps the first calls of each custom function that launches a kernel."""

    active: SlopeOracle | None = None

    def __init__(self, run: WideRun) -> None:
        self._run, self._applications = run, list[_Application]()
        self._is_inside = False
        SlopeOracle.active = self
        patches.apply()

    def apply(self, function: Any, stock: Callable[..., Any], args: Args) -> Any:
        name = function.__qualname__
        has_enough = sum(one.name == name for one in self._applications) >= _CALLS_KEPT
        if self._is_inside or has_enough or not (torch.is_grad_enabled() and can_be_kept(args, {})):
            return stock(*args)
        call, count, self._is_inside = KeptCall.of(stock, args, {}), len(self._run.launches.records), True
        try:
            result = stock(*args)
        finally:
            self._is_inside = False
        nodes = [one.grad_fn for one in _outputs(result) if isinstance(one, Tensor) and one.grad_fn]
        if nodes and isinstance(nodes[0], torch.autograd.function.BackwardCFunction):
            self._applications.append(application := _Application(name, call, launches_since(self._run, count)))
            nodes[0].register_prehook(partial(self._before_backward, application))
            nodes[0].register_hook(partial(self._after_backward, application))
        return result

    def _before_backward(self, application: _Application, gradients: Args) -> None:
        application.gradients = map_tensors(lambda one: one.detach().clone(), gradients)
        application.launches_before_backward = len(self._run.launches.records)

    def _after_backward(self, application: _Application, *_: object) -> None:
        application.launches = launches_since(self._run, application.launches_before_backward) or application.launches

    def _gradients(self, application: _Application) -> Iterator[tuple[int, Operand, Operand]]:
        """Runs both passes again. Yields the position of each input that gets a gradient, itself, and that."""
        args, _ = application.call.fresh_arguments()
        wanted = {place: one for place, one in enumerate(args) if isinstance(one, Tensor) and one.requires_grad}
        inputs = {place: side_of(self._run, one) for place, one in wanted.items() if one.is_floating_point()}
        pairs = zip(_outputs(application.call.run(_as_results(args), {})), application.gradients, strict=True)
        roots = {
            output: gradient.clone() for output, gradient in pairs if gradient is not None and output.requires_grad
        }
        found = torch.autograd.grad([*roots], [wanted[place] for place in inputs], [*roots.values()], allow_unused=True)
        sides = [None if one is None else side_of(self._run, one) for one in found]
        yield from ((place, inputs[place], one) for place, one in zip(inputs, sides, strict=True) if one)

    def _finding(self, slopes: _Slopes, gradient: Operand, element: int, expected: float) -> Finding | None:
        application = slopes.application
        with unseen():
            index = [int(one) for one in torch.unravel_index(torch.tensor(element), gradient.wide.shape)]
            tag = None if gradient.tags is None else gradient.tags[tuple(index)]
            author = Author.of(int(tag or gradient.lineage.latest_tag))
            if not author.launch or not (record := self._run.launches.records[author.launch]).is_checked:
                return None
            finding = wrong_result(
                record.facts,
                author,
                gradient.wide[tuple(index)],
                torch.tensor(expected, dtype=torch.float64),
                torch.tensor(True),
                tag,
                claim=f"is not the slope of the forward pass of {application.name}",
                other="finite differences give",
                sites=[application.call.site],
                notes=[
                    f"that is element {index} of the gradient of argument {slopes.position}; others may be wrong too"
                ],
                help="if the backward pass differs on purpose, compare its result with a reference in the test",
            )
        assert finding.wrong_elements
        wrong = replace(finding.wrong_elements, shape=list(gradient.wide.shape), first=index)
        return replace(
            finding, wrong_elements=wrong, picture=None, launched_at=record.launched_at, config=record.config
        )

    def _check(self, application: _Application, locates: bool) -> Iterator[Finding | None]:
        """Yields once for each wrong gradient."""
        for position, given, gradient in list(self._gradients(application)):
            if gradient.lineage.lost:
                raise _NoSlopeError(gradient.lineage.lost)
            with unseen():
                weights = torch.randn(given.wide.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
                change = finite(given.wide) * (weights.sign() + weights / 4)
            slopes = _Slopes(self._run, application, position)
            slope, (claimed, usual) = slopes.along(change), _claimed(gradient, change)
            error, noise = slope - claimed, _NOISE * slopes.sizes
            if abs(error) <= max(_WRONG * max(usual, abs(slope)), noise) or abs(slope) <= noise / 100:
                continue  # with no slope at all, the gradient is a straight-through estimator's
            if not slopes.is_smooth(change, slope):
                raise _NoSlopeError("its forward pass has no slope at this input")
            if not self._run.judge.spoiler_among(gradient.lineage.launches):
                yield (
                    self._finding(slopes, gradient, *_first_wrong(slopes, gradient, change, error)) if locates else None
                )

    def judge(self, vouched: int, baselines: Mapping[Hashable, WrittenResult] | None) -> None:
        """`vouched` has the launches whose results a reference has judged. `baselines` is None for the written input.

        Where the reference agrees with a gradient that is no slope, the function is meant to be so.
        """
        SlopeOracle.active, judge = None, self._run.judge
        for application in (one for one in self._applications if one.gradients and one.launches):
            key, is_vouched = ("slope", application.name), not application.launches & ~vouched
            if baselines is not None and (is_vouched or key in baselines):
                continue
            try:
                findings = list(self._check(application, locates=not is_vouched))
            except Exception as error:  # the program's own code has run, in a way that it may not allow
                reason = (
                    str(error) if isinstance(error, _NoSlopeError) else f"a second call raised {type(error).__name__}"
                )
                if not is_vouched:
                    judge.enter(
                        application.call.site.stack, section.NOT_JUDGED, f"of its gradient with slopes: {reason}"
                    )
                continue
            if is_vouched:
                judge.judged.baselines |= {key: WrittenResult(1, None)} if findings else {}
                continue
            judge.findings += filter(None, findings)
            judge.enter(application.call.site.stack, section.WRONG if findings else section.AGREES)


@patches.replace("torch.autograd.function:_SingleLevelFunction.apply", "call a custom function again", adds=True)
def _watch_applications(stock: Any) -> Any:
    def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = super(torch.autograd.function._SingleLevelFunction, function).apply
        return (
            SlopeOracle.active.apply(function, run, args) if SlopeOracle.active and not kwargs else run(*args, **kwargs)
        )

    return classmethod(apply)
