"""Decides which of torch's calls and backward nodes have their operators judged.

Most outputs are written whole, and one scan clears them for good. Calls are looked at only while an output is pending.
"""

import re
from contextvars import ContextVar
from typing import Any

import torch

from triton_san.checks.outputs.host import pending
from triton_san.checks.outputs.host.operators import judging
from triton_san.checks.outputs.host.pending import PendingOutput, has_output
from triton_san.description import Description
from triton_san.hooks import backward, calls
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.hooks.storages import peek
from triton_san.launch import events

# By the name of the program's call. The commonest are here only to be quick.
_UNSCREENED = {
    *("__get__", "size", "stride", "dim", "numel", "data_ptr", "is_contiguous", "view", "detach", "element_size"),
    *("tolist", "numpy", "__array__", "__reduce_ex__", "__deepcopy__", "backward", "grad"),
}
_SHOWING = ("__repr__", "__format__")  # these compute, but only to lay the numbers out
# What a program does with a buffer that it has filled with NaN, to see what is left of that
_SEEKS_NAN = re.compile(r"_*(is(nan|inf|finite|close)|allclose|equal|eq|ne|nan\w+?)_*")

_is_showing = ContextVar("is_showing", default=False)


def _note_output(kernel: Description, parameter: str, writes: bool, storage: Any) -> None:
    if (state := peek(storage).unwritten) and (writes or not state.output):
        state.output = PendingOutput((kernel, parameter, writes), storage.data_ptr())
        calls.subscribe(CallStage.CHECKS, _screen)


def _screen(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not pending.outputs:
        calls.unsubscribe(_screen)
    name = getattr(function, "__name__", "")
    if name in _UNSCREENED or not (has_output(args) or (kwargs and has_output(kwargs.values()))):
        return rule(function, args, kwargs)
    if name in _SHOWING or _is_showing.get():
        token = _is_showing.set(True)
        try:
            return rule(function, args, kwargs)
        finally:
            _is_showing.reset(token)
    with judging(seeks_nan=bool(_SEEKS_NAN.fullmatch(name))):
        return rule(function, args, kwargs)


def _follow_gradients(node: Any, gradients: Args) -> None:
    """Has the next of torch's own nodes judged, if they get a pending output. They call no function that we'd see."""
    with torch._C.DisableTorchFunction():
        if not (pending.outputs and has_output(gradients)):
            return
    for running in backward.under_way()[-1:]:
        for following in backward.successors(node):
            if not isinstance(following, torch.autograd.function.BackwardCFunction):
                running.hook(following, _enter_node, _leave_node)


def _enter_node(gradients: Args) -> None:
    (context := judging()).__enter__()
    torch._C._current_autograd_node().metadata[__name__] = context


def _leave_node(results: Args, gradients: Args) -> None:
    node = torch._C._current_autograd_node()
    node.metadata.pop(__name__).__exit__()
    _follow_gradients(node, results)


def install() -> None:
    events.unwritten_given.listen(_note_output)
    events.faults_found.listen(pending.excuse)
    backward.custom_node_ran.listen(_follow_gradients)
