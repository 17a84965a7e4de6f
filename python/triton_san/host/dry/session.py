"""Switches dry running on and off."""

import atexit
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from triton_san import settings
from triton_san.cards import card_for
from triton_san.device import card
from triton_san.hooks import calls
from triton_san.hooks.calls import Function
from triton_san.host.dry import comparisons, reads
from triton_san.host.dry.allocator import FLOATS_FROM, Allocator
from triton_san.host.dry.operators import HollowOperators
from triton_san.host.dry.usage import MemoryUsage
from triton_san.isolation import unsaved
from triton_san.isolation.sandbox import Sandbox
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.report.recorder import recorder

_MARGIN = 1.01  # a peak is written down when it has grown by this, in case the process is killed

patches = Patches()
_active: list[HollowOperators] = []  # innermost last
_whole_process = ExitStack()


@patches.wrap("threading:Thread._bootstrap_inner", "keep large tensors hollow on a dry run's other threads")
def _run_thread(stock: Function, thread: Any) -> None:
    with HollowOperators(_active[-1].allocator, _active[-1].usage).watching() if _active else ExitStack():
        stock(thread)


@patches.wrap("torch:load", "map a file of weights in a dry run, and not read it")
def _load(stock: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    if _active and kwargs.get("mmap") is None and isinstance(f, (str, os.PathLike)) and zipfile.is_zipfile(f):
        kwargs["mmap"] = os.path.getsize(f) >= FLOATS_FROM
    return stock(f, *args, **kwargs)


def _launch(launch: events.Launch, proceed: events.Proceed) -> None:
    from triton_san.host.dry.launches import launch_dry  # a process that launches nothing needn't import Triton

    _active[-1].usage.settle()
    launch_dry(_active[-1].allocator, launch, proceed)


@contextmanager
def _protecting_files() -> Iterator[None]:
    sandbox = Sandbox.create(settings.current().run_directory, is_sealed=False)
    sandbox.enter()
    try:
        yield
    finally:
        sandbox.leave()
        for folder in sandbox.overlay.new_folders():  # the program goes on, and may count on them
            os.makedirs(folder, exist_ok=True)
        if changes := list(unsaved.settle(sandbox)):
            recorder.add_fact("unsaved", changes)


@contextmanager
def _session(allocator: Allocator, usage: MemoryUsage) -> Iterator[MemoryUsage]:
    patches.apply()
    comparisons.patches.apply()
    mode = HollowOperators(allocator, usage)
    with ExitStack() as undo:
        if _active:
            undo.enter_context(_active[-1].paused())
        else:
            events.interpose(events.LaunchStage.DRY_RUN, _launch)
            undo.callback(events.withdraw, _launch)
            calls.subscribe(calls.CallStage.CHECKS, reads.watch)
            undo.callback(calls.unsubscribe, reads.watch)
            if not settings.current().is_sandboxed:
                undo.enter_context(_protecting_files())
        _active.append(mode)
        undo.callback(_active.pop)
        card.dry_usages.append(usage)
        undo.callback(card.dry_usages.pop)
        undo.callback(usage.settle)
        with mode.watching():
            yield usage


def dry_run(
    *,
    memory_limit: int | None = None,
    floats_from: int = FLOATS_FROM,
    integers_from: int | None = None,
    on_peak: Callable[[int], None] = lambda peak: None,
) -> AbstractContextManager[MemoryUsage]:
    """A context in which this thread, and those that it starts, run dry. It yields their `Usage`.

    Tensors of floats and of integers are hollow from the given sizes on, in bytes. An allocation that would take the
    device past `memory_limit` raises torch.OutOfMemoryError. A hollow tensor is of no use once the context has ended.
    """
    if settings.current().tool != "asan":
        raise RuntimeError("a dry run needs a process that `triton-san asan` started")
    return _session(Allocator(floats_from, integers_from), MemoryUsage(memory_limit, on_peak))


def enter_for_good() -> None:
    """Starts the dry run of `--dry-run`, which lasts as long as the process."""
    chosen = card_for(settings.current().arch)
    told = 0

    def tell(peak: int, margin: float = _MARGIN) -> None:
        nonlocal told
        if peak >= told * margin:
            told = peak
            recorder.add_fact("dry_run", {"peak_bytes": peak, "card": chosen.name, "card_bytes": chosen.memory})

    usage = _whole_process.enter_context(dry_run(on_peak=tell))
    atexit.register(lambda: tell(usage.peak, 1))
