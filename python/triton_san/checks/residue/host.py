"""Finds the autotuned kernels whose result depends on what their own trial runs leave behind.

We undo each trial, and a GPU doesn't. So after the launch that the program asked for, the kernel runs again for each
storage that it both reads and writes, and that no hook sees to: with that storage as the launch left it, and the
others as they were before. If the result is then another, the trials would have changed it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from triton_san import checks
from triton_san.abi import Use
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.hooks import effects, operators
from triton_san.hooks.arguments import Args, Kwargs, storage_of, tensors_in
from triton_san.hooks.copies import StorageCopy
from triton_san.launch import events, tuning
from triton_san.launch.supervision import PartialRun
from triton_san.launch.trials import Snapshot
from triton_san.launch.writes import Writer, Written, written_by
from triton_san.report.finding import Finding
from triton_san.report.recorder import autotune_config, recorder

_READS = ~int(Use.WRITES)  # an atomic update reads too
_NOISE = 0.02  # of the largest number, by which the order of atomic additions may change a sum
_PATIENCE, _LEAST_SECONDS = 10, 2  # a run that takes this many times as long as the launch is ended

_tuning = threading.local()


def _finding(launch: LaunchFacts, writer: Writer, was_zero: bool) -> Finding:
    """Words the finding. `was_zero` says what the argument held before the launch."""
    name = launch.tensors[writer.origin].name
    parameter = name.partition("[")[0].partition(".")[0]
    return Finding(
        "autotune-residue",
        launch.kernel.name,
        f"the result depends on what autotuning's trial runs leave in `{name}`",
        [writer.locate(launch)],
        notes=[
            "on a GPU, the first call for each key runs the kernel many times on these tensors",
            *launch.tensor_notes(writer.origin),
        ],
        help=f'give triton.autotune {"reset_to_zero" if was_zero else "restore_value"}=["{parameter}"]'
        + ", or restore_value if it may not start at zero" * was_zero,
    )


@dataclass(frozen=True)
class _TunedLaunch:
    """The launch of the config that a tuner chose."""

    launch: events.Launch
    written: list[Written]
    before: Snapshot
    suspects: list[tuple[Written, Writer]]  # the storages that it has both read and changed
    seconds: float
    config: str | None


def _is_same(written: Written, result: StorageCopy, is_exact: bool) -> bool:
    dtype = next(iter(written.tensors.values())).dtype
    if result.equals(written.storage):
        return True
    if is_exact or not (dtype.is_floating_point and written.uses & Use.WRITES_ATOMICALLY):
        return False
    count, both = len(result.data) // dtype.itemsize, (result, StorageCopy(written.storage))
    first, second = (torch.frombuffer(copy.data, dtype=dtype, count=count).double() for copy in both)
    noise = _NOISE * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=noise, equal_nan=True)


def _judge(run: _TunedLaunch) -> None:
    launch, results = run.launch, Snapshot(storages=[written.storage for written in run.written])
    for suspect, writer in run.suspects:
        deadline = time.monotonic() + max(_PATIENCE * run.seconds, _LEAST_SECONDS)
        with results.trial():
            for other in (written.storage for written in run.written if written is not suspect):
                run.before.copy_of(other).put_back(other)
            launch.executable.run(
                launch.grid, launch.arguments, PartialRun(lambda *_, end=deadline: time.monotonic() > end)
            )
            is_same = all(_is_same(one, results.copy_of(one.storage), one is suspect) for one in run.written)
        if not is_same:
            facts, was_zero = launch.facts(), not run.before.copy_of(suspect.storage).data.any()
            with tuning.naming(run.config):
                recorder.report(checks.in_launch(facts, _finding(facts, writer, was_zero)))


class _ResidueWatch:
    """Follows one tuner's launches, and what its hooks write between them."""

    def __init__(self, tuner: Any, arguments: dict[str, Any]) -> None:
        self.tuner, self.thread, self.runs = tuner, threading.get_ident(), 0
        self.last: _TunedLaunch | None = None
        self.by_hooks: set[int] = set()  # since the kernel last ran
        named = [arguments.get(name) for name in tuner.restore_value]
        with torch._C.DisableTorchFunction():
            self.restored = {id(storage_of(tensor)) for tensor in tensors_in(named)}

    def see(self, launch: events.Launch, proceed: events.Proceed) -> None:
        if threading.get_ident() != self.thread or not launch.executable.target.tool:
            return proceed(launch)
        written = written_by(launch)
        if all(one.name != self.tuner.base_fn.__name__ for one in launch.executable.description.functions[-1:]):
            self.by_hooks.update(id(one.storage) for one in written)
            return proceed(launch)
        seen_to = self.by_hooks | self.restored
        suspects = [one for one in written if one.uses & _READS and id(one.storage) not in seen_to]
        if self.tuner.user_defined_post_hook and not self.runs:
            suspects = []  # no trial has shown what that hook puts back
        self.by_hooks.clear()
        self.last, self.runs = None, self.runs + 1
        before, start = Snapshot(storages=[one.storage for one in written] if suspects else ()), time.monotonic()
        proceed(launch)
        changed = [one for one in suspects if not before.copy_of(one.storage).equals(one.storage)]
        writers = [(one, writer) for one in changed if (writer := one.writer())]
        self.last = _TunedLaunch(launch, written, before, writers, time.monotonic() - start, autotune_config.get())

    def see_operator(self, operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
        """Notes the storages that hooks write. Zeroing what is zero already would show in no other way."""
        with torch._C.DisableTorchFunction():
            self.by_hooks.update(id(storage_of(tensor)) for tensor in effects.written_by(operator, args, kwargs))
            return operator(*args, **kwargs)


@contextmanager
def _judging(tuner: Any, arguments: dict[str, Any]) -> Iterator[None]:
    """Watches the block in which a tuner tries its configs and launches the one that it chose, and judges that one."""
    watch, outer, _tuning.tuner = _ResidueWatch(tuner, arguments), getattr(_tuning, "tuner", None), tuner
    events.interpose(events.LaunchStage.WRITES, watch.see)
    try:
        with operators.watching(operators.OperatorStage.OBSERVERS, watch.see_operator):
            yield
    finally:
        events.withdraw(watch.see)
        _tuning.tuner = outer
    if watch.last and watch.last.suspects:
        with torch._C.DisableTorchFunction():
            _judge(watch.last)


def _see_tuning(call: Any, until_launched: ExitStack) -> None:
    if getattr(_tuning, "tuner", None) is not call.tuner:  # a subclass's `run` may call Triton's
        until_launched.enter_context(_judging(call.tuner, call.named))


def install() -> None:
    tuning.tuning_began.listen(_see_tuning)
