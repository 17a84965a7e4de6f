"""The one hook on backward passes, and the one walk of autograd's graph."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch

from triton_san.hooks.calls import Function, intercepted
from triton_san.patching import Patches
from triton_san.process.events import Announcement

patches = Patches()


def successors(node: Any) -> Iterator[Any]:
    """The nodes to which a node passes its gradients."""
    return (following for following, _ in node.next_functions if following is not None)


class BackwardPass:
    """One call of autograd's engine. The hooks that it is given are removed when it ends."""

    def __init__(self, roots: Any) -> None:
        self.roots = roots
        self.at_end = ExitStack()
        self._hooked: set[tuple[Any, Function]] = set()

    @cached_property
    def nodes(self) -> list[Any]:
        with torch._C.DisableTorchFunction():
            pending = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in self.roots]
        found: dict[Any, None] = {}
        while pending:
            if (node := pending.pop()) is not None and node not in found:
                found[node] = None
                pending += successors(node)
        return list(found)

    def hook(self, node: Any, before: Function, after: Function | None = None) -> None:
        """Calls `before(gradients)` and `after(results, gradients)` around a node. A repeat is ignored."""
        if (node, before) not in self._hooked:
            self._hooked.add((node, before))
            self.at_end.callback(node.register_prehook(before).remove)
            if after:
                self.at_end.callback(node.register_hook(after).remove)


class _Running(threading.local):
    def __init__(self) -> None:
        self.passes: list[BackwardPass] = []


_running = _Running()

pass_began: Announcement[[BackwardPass]] = Announcement()
custom_node_ran: Announcement[[Any, tuple[Any, ...]]] = Announcement()  # with the gradients that it returned


def under_way() -> list[BackwardPass]:
    """This thread's passes, the innermost last."""
    return _running.passes


@patches.wrap("torch.autograd:_engine_run_backward", "see each backward pass, and the program's code in it")
def _run_backward(run: Function, roots: Any, /, *args: Any, **kwargs: Any) -> Any:
    _running.passes.append(backward := BackwardPass(roots))
    with backward.at_end:
        backward.at_end.callback(_running.passes.pop)
        pass_began.emit(backward)
        return intercepted(run)(roots, *args, **kwargs)


@patches.wrap("torch.autograd.function:BackwardCFunction.apply", "see the gradients that a custom function returns")
def _run_custom_node(apply: Function, node: Any, /, *args: Any) -> Any:
    gradients = apply(node, *args)
    custom_node_ran.emit(node, gradients if isinstance(gradients, tuple) else (gradients,))
    return gradients
