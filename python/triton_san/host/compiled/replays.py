"""Under `mode="reduce-overhead"`, a later call of a compiled function overwrites the outputs of an earlier one.

On a GPU the function is a CUDA graph, whose outputs have fixed addresses. No graph is made here, as its replay would
launch the same kernels on the same values. Only graphs for inference that Inductor surely captures are treated so.
"""

import ctypes
import weakref
from contextvars import ContextVar
from typing import Any

import torch

from triton_san import settings
from triton_san.hooks.arguments import storage_of, tensors_in
from triton_san.hooks.calls import Function
from triton_san.patching import Patches

patches = Patches()
is_wanted: ContextVar[bool] = ContextVar("is_wanted", default=False)  # for the graph that is being compiled


def _storages(values: Any) -> list[Any]:
    with torch._C.DisableTorchFunction():
        return [storage_of(tensor) for tensor in tensors_in(values)]


class _ReusedOutputs:
    """Runs a graph, and writes its outputs over those that the program still holds from earlier steps."""

    def __init__(self, run: Function) -> None:
        self._run = run
        self._held: list[tuple[int, int, weakref.ref[Any]]] = []  # a step, a position among the outputs, a storage

    def __call__(self, inputs: list[Any]) -> Any:
        from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

        step, given = CUDAGraphTreeManager.get_curr_generation(), set(map(id, _storages(inputs)))
        outputs = self._run(inputs)
        storages = _storages(outputs)
        self._held = [entry for entry in self._held if entry[2]() is not None]
        for earlier_step, position, reference in self._held:
            old, new = reference(), storages[position]
            if earlier_step != step and old is not None and old.nbytes() == new.nbytes():
                ctypes.memmove(old.data_ptr(), new.data_ptr(), new.nbytes())
        fresh = ((position, one) for position, one in enumerate(storages) if one is not None and id(one) not in given)
        self._held += [(step, position, weakref.ref(storage)) for position, storage in fresh]
        return outputs


@patches.wrap("torch._inductor.output_code:CompiledFxGraph.post_compile", "reuse a CUDA graph's outputs")
def _reuse_outputs(stock: Function, graph: Any, *args: Any, **kwargs: Any) -> None:
    stock(graph, *args, **kwargs)
    is_captured = set(graph.device_types) == {"cuda"} and not (graph.mutated_inputs or graph.disabled_cudagraphs_reason)
    if is_wanted.get() and is_captured and graph.fx_kwargs.get("is_inference") and not settings.current().dry_run:
        graph.current_callable = _ReusedOutputs(graph.current_callable)
