"""Replaces the timing in Triton's autotuner: every config is checked once, and the first that compiles is chosen.

The chosen config runs last, as the launch that the program asked for. The others run before it as trials,
each of which is undone.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from triton import knobs
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import JITFunction, driver
from triton.runtime.autotuner import Config, Heuristics
from triton.runtime.errors import OutOfResources

from triton_san import settings
from triton_san.compile import workers
from triton_san.host.definitions import name_config, note_configs
from triton_san.launch import tuning
from triton_san.launch.refusals import refusal_of
from triton_san.patching import Patches
from triton_san.process.progress import Progress, ticking
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.launch.trials import Snapshot

_REJECTIONS = (CompileTimeAssertionFailure, OutOfResources)  # Triton passes over a config that raises one of these
_GPU_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_MOST_WARPS = 32
_MOST_COMPILERS = 8  # part of each compile holds the GIL, so more would only take memory
_USABLE, _PASSED_OVER, _REJECTED = [1.0] * 3, [2.0] * 3, [math.inf] * 3  # in place of three quantiles of a time
_TUNER = "triton.runtime.autotuner:Autotuner"

patches = Patches()
_used: WeakSet[Any] = WeakSet()  # the tuners that have chosen a config


class TunerCall:
    """One call of an autotuned kernel."""

    def __init__(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tuner, self.args, self.kwargs = tuner, args, kwargs
        self.named = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
        self.refused: list[Config] = []  # by the card
        self.compiled: dict[Hashable, tuple[Config, Any]] = {}  # by `_fingerprint`

    def key(self) -> tuple[Any, ...]:
        """The key of the tuner's cache, as Triton makes it, because libraries fill that cache themselves."""
        arguments = {name: value for name, value in self.named.items() if name in self.tuner.arg_names}
        values = [arguments[name] for name in self.tuner.keys if name in arguments]
        return *values, *(str(value.dtype) for value in arguments.values() if hasattr(value, "dtype"))

    def _fingerprint(self, config: Config) -> Hashable:
        """What a config changes in the kernel. Equal configs give one kernel, unless that reads its warps."""
        values, inner = self.named | config.all_kwargs(), self.tuner.fn
        while isinstance(inner, Heuristics):
            for name, heuristic in inner.values.items():
                values[name] = heuristic(dict(values))
            inner = inner.fn
        seen = {
            name: repr(value)
            for name, value in values.items()
            if name not in self.named and (name not in _GPU_OPTIONS or name in self.tuner.arg_names)
        }
        return frozenset(seen.items()), (config.num_warps or 0) > _MOST_WARPS

    def _launch(self, config: Config) -> Any:
        if conflicts := self.kwargs.keys() & config.kwargs.keys():
            raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)} are also set by an autotune config.")
        options = self.kwargs | config.all_kwargs()
        twin, kernel = self.compiled.get(self._fingerprint(config), (None, None)) if self.compiled else (None, None)
        if twin and not _reads_warps(kernel) and config not in self.refused:
            options |= {name: value for name, value in twin.all_kwargs().items() if name in _GPU_OPTIONS}
        with tuning.naming(name_config(config)):
            return self.tuner.fn.run(*self.args, **options)

    def launch(self, config: Config) -> Any:
        self.tuner.best_config = config
        if config.pre_hook:
            config.pre_hook(self.named | config.all_kwargs())
        return self._launch(config)

    def trial(self, config: Config) -> bool:
        """Launches between the hooks, in Triton's order. False if the config is rejected."""
        arguments = self.named | config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(arguments)
        self.tuner.pre_hook(arguments)
        try:
            kernel = self._launch(config)
        except Exception as error:
            self.tuner.post_hook(arguments, exception=error)
            if isinstance(error, _REJECTIONS):
                return False
            raise
        self.tuner.post_hook(arguments, exception=None)
        self.compiled.setdefault(self._fingerprint(config), (config, kernel))
        note_configs(self.tuner, [config], have_run=True)
        return True

    def _compile_ahead(self, configs: list[Config]) -> None:
        """Compiles configs in parallel, but for those with a hook, which may change the arguments."""
        distinct: dict[Hashable, Config] = {}
        for config in configs:
            if not config.pre_hook and not self.tuner.user_defined_pre_hook:
                distinct.setdefault(self._fingerprint(config), config)

        threads = min(settings.current().worker_threads, _MOST_COMPILERS, len(distinct) or 1)
        has_company = threads > 1 and not settings.current().is_sandboxed  # each fork would start its own workers

        def compile_one(config: Config) -> Any:
            # Its launch raises an error again, between the hooks.
            with suppress(Exception), workers.beside_others(has_company):
                kernel = self.tuner.fn.run(*self.args, **self.kwargs | config.all_kwargs() | {"warmup": True})
                if not refusal_of(kernel.src, kernel.metadata):
                    return kernel
                self.refused.append(config)  # it can't stand for others, which may have fewer stages

        _open_kernel_cache(self.tuner.fn)
        pool = ThreadPoolExecutor(threads)
        try:
            with ticking(self.tuner.base_fn.__name__, f"compiling {len(distinct)} autotune configs"):
                kernels = list(pool.map(compile_one, distinct.values()))
        finally:
            pool.shutdown(cancel_futures=True)
        pairs = zip(distinct.items(), kernels, strict=True)
        self.compiled = {fingerprint: (config, kernel) for (fingerprint, config), kernel in pairs if kernel is not None}

    def _repeats(self, config: Config) -> bool:
        """Whether another config's launch does all that this one's would."""
        if config.pre_hook or self.tuner.user_defined_pre_hook or self.tuner.user_defined_post_hook:
            return False
        twin, kernel = self.compiled.get(self._fingerprint(config), (config, None))
        return twin is not config and not _reads_warps(kernel)

    def _try_each(self, configs: list[Config], snapshot: Snapshot) -> dict[Config, list[float]]:
        trials = [config for config in configs if not self._repeats(config)]
        timings = dict.fromkeys(configs, _USABLE)
        with Progress(self.tuner.base_fn.__name__) as progress:
            for number, config in enumerate(trials, 1):
                if self._repeats(config):  # an earlier trial has stood in for a twin that the card refused
                    continue
                progress.show(f"autotune config {number} of {len(trials)}")
                with snapshot.trial():
                    timings[config] = _USABLE if self.trial(config) else _REJECTED
        note_configs(self.tuner, [config for config in configs if timings[config] is _USABLE], have_run=True)
        return timings

    @contextmanager
    def tuning(self) -> Iterator[None]:
        """The block in which the tuner tries its configs, and launches the one that it chose."""
        with ExitStack() as until_launched:
            if not self.kwargs.get("warmup"):
                tuning.tuning_began.emit(self, until_launched)
            yield

    def sweep(self) -> dict[Config, list[float]]:
        """Tries every config, and leaves the choice to a subclass."""
        from triton_san.launch.trials import Snapshot

        self.tuner.nargs = dict(zip(self.tuner.arg_names, self.args, strict=False))
        configs = list(self.tuner.prune_configs(self.kwargs))
        self._compile_ahead(configs)
        return self._try_each(configs, Snapshot(self.named.values()))

    def tune(self) -> tuple[Config, Any]:
        """The chosen config, and what its launch returned."""
        from triton_san.launch.trials import Snapshot

        first, *others = configs = list(self.tuner.prune_configs(self.kwargs))
        timings = self.tuner.configs_timings = dict.fromkeys(configs, _USABLE)
        snapshot = Snapshot(self.named.values()) if others else None
        if others:
            _wait_as_timing_would()
        if snapshot and settings.current().autotune == "all" and self.key() not in _swept(self.tuner):
            self._compile_ahead(configs)
            if not first.pre_hook:
                first = next((config for config, _ in self.compiled.values()), first)
                others = [config for config in configs if config is not first]
            timings |= self._try_each(others, snapshot)
        if others:
            _wait_as_timing_would()
        candidates = [first, *(config for config in others if timings[config] is _USABLE)]
        while True:
            config = candidates.pop(0)
            self.tuner.pre_hook(self.named | config.all_kwargs(), reset_only=True)
            try:
                return config, self.launch(config)
            except _REJECTIONS:
                if not (candidates and snapshot):
                    raise
                timings[config] = _REJECTED
                snapshot.restore()


def _wait_as_timing_would() -> None:
    """Triton's benchmark waits for the device, which orders streams, and which a graph's capture forbids."""
    driver.active.get_device_interface().synchronize()


def _open_kernel_cache(function: Any) -> None:
    """Triton makes it on first use, with no lock, so threads that start together would each make their own."""
    while function is not None and not isinstance(function, JITFunction):
        function = getattr(function, "fn", None)
    if function is not None:
        function.device_caches[driver.active.get_current_device()]


def _reads_warps(kernel: Any) -> bool:
    return getattr(getattr(kernel, "metadata", None), "reads_warps", True)


def _choose_and_launch(call: TunerCall) -> Any:
    tuner = call.tuner
    if len(tuner.configs) == 1:
        return call.launch(tuner.configs[0])
    if (key := call.key()) in tuner.cache:
        return call.launch(tuner.cache[key])
    start = time.monotonic()
    with call.tuning():
        tuner.cache[key], kernel = call.tune()
    tuner.bench_time = time.monotonic() - start
    if knobs.autotuning.print:
        print(f"triton-san chose a config for {tuner.base_fn.__name__} with the key {key}: {tuner.cache[key]}")
    return kernel


@patches.wrap(f"{_TUNER}.run", "check every autotune config, and time none")
def _run(stock: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = TunerCall(tuner, args, kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    tuning.tuner_called.emit(call)
    try:
        kernel = _choose_and_launch(call)
    except OutOfResources as error:
        tuning.tuner_exhausted.emit(call, error)
        raise
    tuner.nargs = None
    _note_choice(tuner)
    return kernel


def forget_choices() -> None:
    """Has every kernel tuned again at its next launch."""
    for tuner in _used:
        if type(tuner.cache) is dict:  # a subclass's own kind may be the user's database
            tuner.cache.clear()
        _swept(tuner).clear()


def _note_choice(tuner: Any) -> None:
    config = getattr(tuner, "best_config", None)
    if config is not vars(tuner).get("_triton_san_noted"):
        tuner._triton_san_noted = config
        _used.add(tuner)
        note_configs(tuner, [config], have_run=True)


def _swept(tuner: Any) -> dict[Hashable, dict[Config, list[float]]]:
    """For each key that a subclass has met in this process, what became of its configs."""
    return vars(tuner).setdefault("_triton_san_swept", {})


def _sweep(call: TunerCall) -> None:
    tuner, key = call.tuner, call.key()
    _swept(tuner)[key] = {}
    try:
        _swept(tuner)[key] = call.sweep()
    except Exception as error:  # its `run` may supply arguments, or know which configs to avoid
        reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        recorder.note_unchecked(
            f"some autotune configs of {tuner.base_fn.__name__} were not tried: its tuner is a "
            f"{type(tuner).__name__}, and launching one without that raised {reason}"
        )


@patches.replace(f"{_TUNER}.__init_subclass__", "check the configs that a subclass's own cache or policy would skip")
def _watch_subclasses(stock: Any) -> Any:
    def adapt(subclass: Any, /, **options: Any) -> None:
        stock.__func__(subclass, **options)
        run = subclass.run

        @functools.wraps(run)
        def sweep_and_run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            sweeps = len(tuner.configs) > 1 and settings.current().autotune == "all" and not kwargs.get("warmup")
            if sweeps and (call := TunerCall(tuner, args, kwargs)).key() not in _swept(tuner):
                with call.tuning():
                    _sweep(call)
                    kernel = run(tuner, *args, **kwargs)
            else:
                kernel = run(tuner, *args, **kwargs)
            _note_choice(tuner)
            return kernel

        subclass.run = sweep_and_run

    return classmethod(adapt)


@patches.wrap(f"{_TUNER}._bench", "check the configs of a subclass that has its own `run`")
def _bench(stock: Any, tuner: Any, /, *args: Any, config: Config, **kwargs: Any) -> list[float]:
    """Equal times make the subclass choose the first config."""
    from triton_san.launch.trials import Snapshot

    call = TunerCall(tuner, args, kwargs)
    if any(veto(call, config) for veto in tuning.vetoes):
        return _REJECTED
    timings = _swept(tuner).setdefault(call.key(), {})
    if config not in timings:
        if settings.current().autotune == "first" and _USABLE in timings.values():
            return _PASSED_OVER
        with Snapshot(call.named.values()).trial():
            timings[config] = _USABLE if call.trial(config) else _REJECTED
    return timings[config]


@patches.wrap(f"{_TUNER}.check_disk_cache", "neither read nor write stored autotune results")
def _without_disk_cache(stock: Any, tuner: Any, key: Any, configs: Any, benchmark: Any) -> bool:
    """A stored choice would leave configs unchecked, and ours would mislead a later run on a GPU."""
    benchmark()
    return False
