"""Runs each launch on the twins too, after it has run on the real tensors, and keeps what a report may need of it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from triton_san.diagnosis.facts import LaunchFacts
from triton_san.hooks import lifetimes
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.twins import Lineage, Twin, Twins, after_write, is_plain, join, precision_of
from triton_san.launch.arguments import READS_OLD_VALUES, WRITING
from triton_san.launch.authors import MOST_LAUNCHES, Author
from triton_san.launch.events import Launch, Proceed
from triton_san.launch.trials import in_trial
from triton_san.launch.wide import WideCall, WideMemory, flat, wide_dtype, wide_kernel
from triton_san.process.callers import user_frame
from triton_san.report.finding import Finding, Frame
from triton_san.report.recorder import autotune_config

_MOST_BYTES_KEPT = 256 << 20


@dataclass
class LaunchRecord:
    real_facts: LaunchFacts
    is_checked: bool  # the user has not excluded its kernel
    launched_at: Frame | None
    config: str | None
    call: WideCall | None = None
    # The real storages, flat and by origin: all as they were before it, and those that it writes as it left them.
    # Only the latest launches keep these.
    before: list[Tensor | None] = field(default_factory=list)
    after: dict[int, Tensor] = field(default_factory=dict)

    @cached_property
    def facts(self) -> LaunchFacts:
        """Its sites are those of the wide variant."""
        assert self.call
        return self.call.kernel.facts(self.real_facts)

    @property
    def size(self) -> int:
        return sum(one.nbytes for one in {*self.before, *self.after.values()} if one is not None)

    def wide_copies(self) -> list[WideMemory | None]:
        """Returns fresh wide memory that holds what the real launch was given."""
        copies = {one: one.to(wide_dtype(one.dtype), copy=True) for one in set(self.before) if one is not None}
        return [None if one is None else WideMemory(copies[one]) for one in self.before]

    def own(self, finding: Finding) -> Finding:
        """Returns a finding that was made later, with this launch's line and config."""
        return replace(finding, launched_at=self.launched_at, config=self.config)


def _copies(tensors: list[Tensor | None]) -> list[Tensor | None]:
    """Tensors that share a storage share its copy."""
    by_storage = {id(one.untyped_storage()): one for one in tensors if one is not None}
    copies = {key: flat(one.untyped_storage(), one.dtype).clone() for key, one in by_storage.items()}
    return [None if one is None else copies[id(one.untyped_storage())] for one in tensors]


class LaunchMirror:
    """The interposer of launches."""

    def __init__(self, twins: Twins, wide_number: Callable[[Any], tuple[Any, Lineage]]) -> None:
        self._twins, self._wide_number = twins, wide_number
        self.records: dict[int, LaunchRecord] = {}  # by number
        self._holding: deque[LaunchRecord] = deque()
        self._held_bytes = 0

    def _hold(self, record: LaunchRecord) -> None:
        self._holding.append(record)
        self._held_bytes += record.size
        while self._held_bytes > _MOST_BYTES_KEPT and len(self._holding) > 1:
            oldest = self._holding.popleft()
            self._held_bytes -= oldest.size
            oldest.before, oldest.after = [], {}

    def _lose(self, launch: Launch, tensors: list[Tensor | None], lineage: Lineage) -> None:
        *uses, unknown = launch.executable.description.uses
        for tensor, use in zip(tensors, uses, strict=True):
            if tensor is not None and use & WRITING:
                self._twins.lose(tensor.untyped_storage(), tensor.dtype, lineage)
        if unknown & WRITING or any(use & WRITING for one, use in zip(tensors, uses, strict=True) if one is None):
            for storage in lifetimes.with_address_taken():
                if twin := self._twins.find(storage):
                    self._twins.lose(storage, twin.dtype, lineage)

    def _run_wide(self, call: WideCall, number: int, twins: list[Twin | None]) -> str | None:
        memory = [
            WideMemory(twin.values, twin.all_tags() if writes else None) if twin else None
            for twin, writes in zip(twins, call.kernel.writes, strict=True)
        ]
        return call.run(memory, number)

    def __call__(self, launch: Launch, proceed: Proceed) -> None:
        if in_trial.get():
            return proceed(launch)
        executable, number = launch.executable, min(len(self.records) + 1, MOST_LAUNCHES)
        record = LaunchRecord(launch.facts(), bool(executable.target.tool), user_frame(), autotune_config.get())
        self.records[number], uses = record, executable.description.uses
        self._twins.steps += 1
        with unseen():
            kernel = wide_kernel(executable)
            tensors = [one if one is not None and is_plain(one) else None for one in launch.tensors()]
            twins = [
                None if one is None else self._twins.of(one, bool(use & READS_OLD_VALUES), bool(use & WRITING))
                for one, use in zip(tensors, uses, strict=False)
            ]
            read = [twin.lineage for twin, use in zip(twins, uses, strict=False) if twin and use & READS_OLD_VALUES]
            read += [self._wide_number(one.get(launch.arguments))[1] for one in executable.parameters]
            habits = kernel.habits
            own = Lineage(1 << number, 0, None, habits.is_stepped, habits.is_random, habits.fewest_bits)
            obstacle = kernel.obstacle_in(launch)
            if any(
                twin and one is not None and one.dtype is not twin.dtype
                for one, twin in zip(tensors, twins, strict=True)
            ):
                obstacle = obstacle or "is given a tensor that is viewed as another type"
            obstacle = obstacle or "comes after too many other launches" * (number == MOST_LAUNCHES)
            if not obstacle:
                record.call = kernel.call_for(launch, lambda value: self._wide_number(value)[0])
                record.before = _copies(tensors)
        start = time.monotonic()
        proceed(launch)
        with unseen():
            if record.call:
                record.call = record.call.timed(time.monotonic() - start)
                obstacle = self._run_wide(record.call, number, twins)
            lineage = join([own, *read])
            if obstacle:
                reason = lineage.lost or f"`{executable.description.name}` {obstacle}"
                return self._lose(launch, tensors, lineage._replace(lost=reason))
            for origin, (tensor, twin) in enumerate(zip(tensors, twins, strict=True)):
                if tensor is not None and twin and kernel.writes[origin] and len(twin.values):
                    self._note_write(record, number, origin, tensor, twin, lineage)
            self._hold(record)

    @staticmethod
    def _note_write(record: LaunchRecord, number: int, origin: int, tensor: Tensor, twin: Twin, new: Lineage) -> None:
        storage, tag = tensor.untyped_storage(), int(twin.all_tags().max())
        if Author.of(tag).launch == number:
            record.after[origin] = flat(storage, tensor.dtype).clone()
            new = new._replace(fewest_bits=min(new.fewest_bits, precision_of(tensor.dtype)), latest_tag=tag)
        twin.lineage = join([twin.lineage, new])
        after_write(twin, storage)
