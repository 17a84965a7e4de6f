"""What changes in TileLang. Its own passes still run, for their errors and their barriers, but nothing after them.

Its interfaces change between patch releases, so the test of its version stands in for a test of each target.
"""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from triton_san import settings
from triton_san.cards import arch_name, is_amd
from triton_san.frontends.tilelang.sources import Chain, asserted, column_for
from triton_san.ir.core import UnsupportedError
from triton_san.launch.tuning import describe_config
from triton_san.patching import Patches
from triton_san.report.recorder import autotune_config, recorder

TESTED_VERSIONS = ("0.1.16",)
_CUDA_DEVICE = 2  # in DLPack

Function = Callable[..., Any]

patches = Patches()


def _wrap(target: str, reason: str) -> Callable[[Function], Function]:
    return patches.wrap(target, reason, optional=True)


def _untested_version() -> str | None:
    version = str(getattr(sys.modules["tilelang"], "__version__", "of an unknown version"))
    if version.partition("+")[0] in TESTED_VERSIONS:
        return None
    what = f"TileLang {version}: it has been tested with {', '.join(TESTED_VERSIONS)} alone"
    recorder.note_unchecked(f"triton-san cannot run {what}")
    return what


def install() -> None:
    patches.apply()
    _untested_version()


# Compiling


@_wrap("tilelang.jit.kernel:JITKernel.__init__", "refuse a version that hasn't been tested")
def _refuse_untested(stock: Function, *args: Any, **kwargs: Any) -> None:
    if what := _untested_version():
        raise UnsupportedError(what)
    stock(*args, **kwargs)


@_wrap("tilelang.backend.target:auto_detect_target", "refuse to compile for an AMD card")
def _refuse_amd(stock: Function) -> Any:
    if settings.current().cuda and is_amd(arch := settings.current().arch):
        refusal = UnsupportedError(f"TileLang's kernels for AMD's cards (--arch {arch_name(arch)})")
        recorder.note_unchecked(str(refusal))
        raise refusal
    return stock()


@_wrap("tilelang.jit.kernel:JITKernel._compile_artifact", "stop before nvcc")
def _lower_only(stock: Function, kernel: Any, *args: Any) -> Any:
    if kernel.target.kind.name == "cuda":
        off = {"enable_host_codegen": False, "enable_device_compile": False}
        kernel.execution_backend_spec = dataclasses.replace(kernel.execution_backend_spec, **off)
    return stock(kernel, *args)


@_wrap("tilelang.jit.kernel:JITKernel._create_adapter_from_artifact", "run kernels on the CPU")
def _adapt(stock: Function, kernel: Any, function: Any, outputs: Any, artifact: Any, options: Any, *more: Any) -> Any:
    if kernel.target.kind.name != "cuda":
        name, target = function.attrs["global_symbol"], kernel.target.kind.name
        recorder.note_unchecked(f"{name} is compiled for TileLang's target {target}, and only cuda is checked")
        return stock(kernel, function, outputs, artifact, options, *more)
    from triton_san.host.tilelang.adapter import Adapter

    return Adapter(function, outputs, artifact, options)


_wrap("tilelang.env:Environment.is_cache_enabled", "keep a GPU's kernels and ours apart")(lambda stock, _: False)
_wrap("tilelang.cuda.target:check_cuda_availability", "do without nvcc")(lambda stock: True)


@_wrap("tilelang.contrib.nvcc:get_target_compute_version", "name the card that is stood in for")
def _compute_version(stock: Function, target: Any = None) -> str:
    target = target or sys.modules["tvm"].target.Target.current()
    return stock(target) if target and "arch" in target.attrs else "{}.{}".format(*divmod(settings.current().arch, 10))


@_wrap("tvm.runtime.device:Device._GetDeviceAttr", "describe the card that is stood in for")
def _device_attribute(stock: Function, device: Any, kind: int, index: int, attribute: int) -> Any:
    if kind != _CUDA_DEVICE or not settings.current().cuda or index >= settings.current().devices:
        return stock(device, kind, index, attribute)
    from triton_san.device.card import properties

    card = properties()
    answers = {  # by TVM's `DeviceAttrKind`
        0: True,
        1: card.max_threads_per_block,
        2: card.warp_size,
        3: card.shared_memory_per_block,
        4: f"{card.major}.{card.minor}",
        5: card.name,
        6: card.clock_rate,
        7: card.multi_processor_count,
        13: card.L2_cache_size,
        14: card.total_memory,
    }
    return answers[attribute] if attribute in answers else stock(device, kind, index, attribute)


@_wrap("tvm.testing.utils:Feature._run_only_marks", "run the tests that need a GPU")
def _marks(stock: Function, feature: Any) -> Iterator[Any]:
    is_stood_in = settings.current().cuda and feature.name in ("gpu", "cuda", "tensorcore")
    return iter(()) if is_stood_in else stock(feature)


# Source lines


class _CalledFile(str):
    """The name of a macro's file, as TileLang's builder passes it around."""

    callers: Chain = ()


_wrap("tilelang.env:Environment.is_span_enable", "give each statement its line")(lambda stock, _: True)


@_wrap("tilelang.language.eager.builder:Builder.set_fileline", "name the lines that called a macro")
def _set_line(stock: Function, builder: Any, file: str, *rest: Any) -> None:
    called = _CalledFile(file)
    called.callers = tuple((str(file), line) for file, line, *_ in reversed(builder.macro_fileline_stack) if line > 0)
    stock(builder, called, *rest)


@_wrap("tilelang.ir:make_span", "name the lines that called a macro")
def _make_span(stock: Function, file: str, line: int) -> Any:
    span = stock(str(file), line)
    chain = ((str(file), line), *getattr(file, "callers", ()))
    return type(span)(span.source_name, line, line, span.column, column_for(chain))


@_wrap("tilelang.language.eager.builder:Builder._current_stmt_frame", "give each statement under T.ws its own line")
def _innermost_frame(stock: Function, builder: Any) -> Any:
    frame = stock(builder)
    return frame.frames[-1] if type(frame).__name__ == "WarpSpecializeFrame" else frame


@_wrap("tilelang.language.eager.builder:Builder.assert_expr", "give an assertion its line")
def _assert(stock: Function, builder: Any, condition: Any, *message: Any) -> None:
    stock(builder, condition, *message)
    if hasattr(condition, "dtype"):
        file = builder.current_file
        asserted[condition] = ((str(file), builder.current_line), *getattr(file, "callers", ()))


# Timing


@_wrap("tilelang.profiler.bench:_do_bench_impl", "run what is timed only once")
def _run_once(stock: Function, function: Function, *, quantiles: Any, **options: Any) -> Any:
    start = time.perf_counter()
    function()
    milliseconds = (time.perf_counter() - start) * 1000
    return milliseconds if quantiles is None or len(quantiles) == 1 else [milliseconds] * len(quantiles)


@_wrap("tilelang.autotuner.tuner:AutoTuner._prepare_compile_execution", "compile each config by itself")
def _compile_configs(
    stock: Function, tuner: Any, *, config_args: list[Any], compile_func: Function, **rest: Any
) -> Any:
    if settings.current().autotune == "first":
        for number, config in enumerate(config_args):
            try:
                kernel = compile_func(**config)
            except Exception:  # the tuner meets it again, and logs it
                continue
            config_args, last, compile_other = config_args[: number + 1], config, compile_func
            compile_func = lambda **one: kernel if one == last else compile_other(**one)  # noqa: B023, E731
            break
    return stock(tuner, config_args=config_args, compile_func=compile_func, **rest | {"grouped_compile_active": False})


@_wrap("tilelang.autotuner.tuner:AutoTuner._benchmark_worker_loop", "check every config, and choose the first")
def _try_configs(
    stock: Function,
    tuner: Any,
    device: Any,
    trials: Any,
    results: Any,
    start: Any,
    kind: str,
    measure: Function,
    *rest: Any,
) -> None:
    class Trials:
        number = 0

        def get(self, timeout: float) -> Any:
            if trial := trials.get(timeout=timeout):
                self.number = trial[2]
                autotune_config.set(describe_config(tuner.configs[self.number]))
            return trial

    def check(**arguments: Any) -> tuple[float, Any]:
        return 1.0 + watched.number, measure(**arguments)[1]

    watched, no_timeout = Trials(), 0
    stock(tuner, device, watched, results, start, kind, check, no_timeout, *rest[1:])
