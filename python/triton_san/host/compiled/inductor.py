"""Runs Inductor without a driver, with caches of its own. A graph that it fails on runs eagerly."""

import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from triton_san import settings
from triton_san.compile import keys
from triton_san.hooks.calls import Function, intercepted
from triton_san.host.compiled import names, origins, replays, tuning
from triton_san.host.compiled.fallback import UnsupportedGraphError, note_eager
from triton_san.isolation.sandbox import inductor_cache
from triton_san.patching import Patches

_CACHE_VARIABLE, _CACHE_FOLDER = "TORCHINDUCTOR_CACHE_DIR", "triton-san"
_CONFIG = {
    # Kernels are compiled and tried in this process, and launched through Triton.
    "compile_threads": 1,
    "autotune_in_subproc": False,
    "use_static_cuda_launcher": False,
    "use_static_triton_launcher": False,
    "bundle_triton_into_fx_graph_cache": False,
    # A stored choice would leave the other configs unchecked.
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
    "bundled_autotune_remote_cache": False,
    "fx_graph_remote_cache": False,
    # A replayed graph launches the same kernels on the same values; see `replays`.
    "triton.cudagraphs": False,
    # A graph's work on the host is left to torch's own ops, so no C++ compiler is needed.
    "disable_cpp_codegen": True,
    # Whether to pad a matrix product is decided by timing it.
    "shape_padding": False,
    # Our timings mean nothing.
    "autotune_num_choices_displayed": 0,
    "max_autotune_report_choices_stats": False,
}

patches = Patches()
_is_compiling: ContextVar[bool] = ContextVar("is_compiling", default=False)


@cache
def cache_folder() -> Path:
    """Inside the folder that the user gave Inductor, if that can be written. A child process inherits it."""
    if given := os.environ.get(_CACHE_VARIABLE):
        folder = Path(given if Path(given).name == _CACHE_FOLDER else Path(given, _CACHE_FOLDER)).absolute()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if folder.is_dir() and os.access(folder, os.W_OK):
            return folder
    return inductor_cache()


@patches.wrap("torch._inductor.codecache:FxGraphHashDetails.__init__", "key a graph by the lines that it came from")
def _key_graph(stock: Function, details: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
    """This also keeps our graphs from a GPU's, where a program has chosen the cache's folder itself."""
    stock(details, graph, *args, **kwargs)
    chosen = settings.current()
    lines = origins.traces_in(graph) if graph else []
    details.triton_san = keys.digest(keys.toolchain_key(), chosen.arch, chosen.autotune, lines, names.inputs.get())


@patches.replace("torch._inductor.codecache:CacheBase.get_local_cache_path", "keep our equal timings from a GPU's")
def _timings_path(stock: Any) -> Any:
    def path() -> Path:
        return Path(f"{stock.__func__()}.triton-san")

    path.cache_clear = stock.__func__.cache_clear  # type: ignore[attr-defined]
    return staticmethod(path)


def _forced_config() -> dict[str, Any]:
    from torch._inductor import config

    return {name: value for name, value in _CONFIG.items() if name in config._config}


def _uses_device(module: Any) -> bool:
    values = [node.meta.get("example_value", node.meta.get("val")) for node in origins.nodes_in(module)]
    tensors = [value for value in torch.utils._pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]
    return not tensors or any(tensor.device.type == "cuda" for tensor in tensors)


def _compile_part(inner: Function, inputs: names.Inputs, graph: Any, *args: Any, **options: Any) -> Any:
    """A forward or a backward graph. The latter is compiled when it is first run, too late to undo the former."""
    from torch._functorch.aot_autograd import make_boxed_func

    with names.naming(inputs, graph, options.get("is_backward", False)), tuning.trials():
        try:
            return intercepted(inner)(graph, *args, **options)
        except Exception as error:
            if not options.get("is_backward"):
                raise
            note_eager("the backward pass of the graph", origins.first_frame(graph), error)
            graph.recompile()
            return make_boxed_func(graph.forward)


@patches.wrap("torch._inductor.compile_fx:compile_fx", "compile for the stand-in, or else run eagerly")
def _compile(stock: Function, graph: Any, example_inputs: Sequence[Any], *args: Any, **options: Any) -> Any:
    from torch._dynamo.exc import RestartAnalysis, SkipFrame, exceptions_allowed_to_be_fallback
    from torch._inductor import compile_fx, config
    from torch._inductor.virtualized import V

    if _is_compiling.get() or V.aot_compilation is True:  # it calls itself
        return stock(graph, example_inputs, *args, **options)
    if not _uses_device(graph):
        return graph.forward
    options |= dict(zip(("inner_compile", "config_patches", "decompositions"), args, strict=False))
    inputs = names.of_inputs(graph)
    options["inner_compile"] = partial(_compile_part, options.get("inner_compile", compile_fx.compile_fx_inner), inputs)
    wanted = replays.is_wanted.set(
        (options.get("config_patches") or {}).get("triton.cudagraphs", config.triton.cudagraphs)
    )
    options["config_patches"] = (options.get("config_patches") or {}) | _forced_config()
    token = _is_compiling.set(True)
    try:
        if options["config_patches"].get("cpp_wrapper", config.cpp_wrapper):
            raise UnsupportedGraphError("its C++ wrapper would call the CUDA driver")
        with names.keyed_by(inputs):
            return intercepted(stock)(graph, example_inputs, **options)
    except (RestartAnalysis, SkipFrame, *exceptions_allowed_to_be_fallback):
        raise  # Dynamo deals with these, as it does on a GPU
    except Exception as error:
        note_eager("the graph", origins.first_frame(graph), error)
        graph.recompile()
        return graph.forward
    finally:
        _is_compiling.reset(token)
        replays.is_wanted.reset(wanted)


@patches.replace("torch._inductor.cudagraph_trees:cudagraphify_impl", "launch kernels without a CUDA graph")
def _without_graph(stock: Function) -> Function:
    return lambda model, *args, **options: model


@patches.replace("torch._inductor.async_compile:get_compile_threads", "compile kernels in this process")
def _one_thread(stock: Function) -> Function:
    return lambda: 1


@patches.replace("torch._dynamo.device_interface:CudaInterface.get_raw_stream", "launch on the stand-in's stream")
def _raw_stream(stock: Any) -> Any:
    return staticmethod(torch._C._cuda_getCurrentRawStream)


@patches.replace("torch._dynamo.device_interface:CudaInterface.raise_if_triton_unavailable", "use our Triton backend")
def _triton_is_available(stock: Any) -> Any:
    return staticmethod(lambda device=None: None)


def install() -> None:
    os.environ[_CACHE_VARIABLE] = str(cache_folder())
    patches.apply()
    replays.patches.apply()
