"""Finds the autotuned kernels whose result depends on what their own trial runs leave behind.

We undo each trial, and a GPU doesn't. So after the launch that the program asked for, the kernel runs again for each
storage that it both reads and writes, and that no hook sees to: with that storage as the launch left it, and the
others as they were before. If the result is then another, the trials would have changed it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from triton_san import settings
from triton_san.abi import Use
from triton_san.host.cuda.residence import tensors_in
from triton_san.host.interception import Function, storage_of
from triton_san.launch import events
from triton_san.launch.supervision import Part
from triton_san.launch.writes import Written, facts_of, written_by
from triton_san.process import copies
from triton_san.report.recorder import autotune_config, recorder

_READS = ~int(Use.WRITES)  # an atomic update reads too
_ASSIGNMENTS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__iand__")
_NOISE = 0.02  # of the largest number, by which the order of atomic additions may change a sum
_PATIENCE, _LEAST_SECONDS = 10, 2  # a run that takes this many times as long as the launch is ended

_tuning = threading.local()


class _HostWrites(TorchFunctionMode):
    """Notes the storages that hooks write. Zeroing what is zero already would show in no other way."""

    def __init__(self, written: set[int]) -> None:
        self.written = written

    def __torch_function__(
        self, function: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
        targets = [*args[:1], kwargs.get("tensor")] * in_place + [kwargs.get("out")]
        with torch._C.DisableTorchFunction():
            self.written.update(id(storage_of(tensor)) for tensor in tensors_in(targets))
        return function(*args, **kwargs)


@dataclass(frozen=True)
class _Run:
    launch: events.Launch
    before: list[tuple[Written, copies.Bytes]]
    suspects: list[tuple[Written, Any]]  # each with its `Writer`
    seconds: float
    config: str | None


def _is_same(written: Written, result: copies.Bytes, is_exact: bool) -> bool:
    dtype = next(iter(written.tensors.values())).dtype
    if copies.holds(written.storage, result):
        return True
    if is_exact or not (dtype.is_floating_point and written.uses & Use.WRITES_ATOMICALLY):
        return False
    count, other = len(result) // dtype.itemsize, copies.read(written.storage)
    first, second = (torch.frombuffer(data, dtype=dtype, count=count).double() for data in (result, other))
    noise = _NOISE * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=noise, equal_nan=True)


def _judge(run: _Run) -> None:
    from triton_san import checks
    from triton_san.checks.stale import residue_finding

    launch, results = run.launch, [copies.read(written.storage) for written, _ in run.before]
    for suspect, writer in run.suspects:
        deadline = time.monotonic() + max(_PATIENCE * run.seconds, _LEAST_SECONDS)
        try:
            for written, data in run.before:
                if written is not suspect:
                    copies.put_back(written.storage, data)
            launch.executable.run(launch.grid, launch.arguments, Part(lambda *_, end=deadline: time.monotonic() > end))
            pairs = zip(run.before, results, strict=True)
            is_same = all(_is_same(written, result, written is suspect) for (written, _), result in pairs)
        finally:
            for (written, _), result in zip(run.before, results, strict=True):
                copies.put_back(written.storage, result)
        if not is_same:
            was_zero = not next(data for written, data in run.before if written is suspect).any()
            facts, token = facts_of(launch), autotune_config.set(run.config)
            recorder.report(checks.in_launch(facts, residue_finding(facts, writer, was_zero)))
            autotune_config.reset(token)


class _Watch:
    def __init__(self, tuner: Any, arguments: dict[str, Any]) -> None:
        self.tuner, self.thread, self.runs = tuner, threading.get_ident(), 0
        self.last: _Run | None = None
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
        before, start = [(one, copies.read(one.storage)) for one in written] if suspects else [], time.monotonic()
        proceed(launch)
        suspected = [(one, data) for one, data in before if any(one is other for other in suspects)]
        changed = [one for one, data in suspected if not copies.holds(one.storage, data)]
        writers = [(one, writer) for one in changed if (writer := one.writer())]
        self.last = _Run(launch, before, writers, time.monotonic() - start, autotune_config.get())


@contextmanager
def judging(tuner: Any, arguments: dict[str, Any]) -> Iterator[None]:
    """For the block in which a tuner tries its configs, and then launches the one that it chose."""
    if settings.current().tool != "asan" or getattr(_tuning, "tuner", None) is tuner:
        yield
        return
    watch, outer, _tuning.tuner = _Watch(tuner, arguments), getattr(_tuning, "tuner", None), tuner
    events.interpose(watch.see, events.NEAREST)
    try:
        with _HostWrites(watch.by_hooks):
            yield
    finally:
        events.withdraw(watch.see)
        _tuning.tuner = outer
    if watch.last and watch.last.suspects:
        with torch._C.DisableTorchFunction():
            _judge(watch.last)
