"""The dispatch mode, which sees torch's operators beneath autograd.

It doubles the cost of a small operator, so it is on only inside a subscriber's `watching` block, on that thread. While
one subscriber handles an operator, whatever it calls goes to the subscribers of later stages.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, auto
from functools import cached_property
from operator import itemgetter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from triton_san.hooks.arguments import Args, Kwargs

# Takes the operator, the tensor subclasses among its arguments, and the arguments; as `__torch_dispatch__` does.
OperatorSubscriber = Callable[[Any, Any, Args, Kwargs], Any]

PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__

_push, _pop = torch._C._push_on_torch_dispatch_stack, torch._C._pop_torch_dispatch_stack


class OperatorStage(IntEnum):
    """The order of the subscribers, outermost first."""

    OBSERVERS = auto()  # they change nothing
    CHECKS = auto()
    DEVICE = auto()  # streams and graphs
    DRY_RUN = auto()
    WIDE = auto()  # late, so that it sees what really runs, and no check sees the twins
    KERNELS = auto()  # computes as CUDA does


class _DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, subscribers: list[tuple[OperatorStage, OperatorSubscriber]]) -> None:
        super().__init__()
        self.subscribers = subscribers

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @cached_property
    def _later_stages(self) -> _DispatchMode:
        return _DispatchMode(self.subscribers[1:])

    def __torch_dispatch__(self, operator: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if len(self.subscribers) == 1:
            return self.subscribers[0][1](operator, types, args, kwargs or {})
        _push(self._later_stages)
        try:
            return self.subscribers[0][1](operator, types, args, kwargs or {})
        finally:
            _pop(None)


class watching:
    """A context in which this thread's operators go through `subscriber`, unless they do already."""

    def __init__(self, stage: OperatorStage, subscriber: OperatorSubscriber) -> None:
        self._entry = stage, subscriber
        # Torch 2.10 frees a mode that only its stack holds as it pops it, and then returns it. So this holds it too.
        self._pushed: _DispatchMode | None = None
        self._replaced = None

    def __enter__(self) -> None:
        stack = [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]
        self._pushed = None
        if not any(isinstance(mode, _DispatchMode) and self._entry in mode.subscribers for mode in stack):
            self._replaced = _pop(None) if stack and isinstance(stack[-1], _DispatchMode) else None
            others = stack[-1].subscribers if self._replaced else []
            self._pushed = _DispatchMode(sorted([self._entry, *others], key=itemgetter(0)))
            _push(self._pushed)

    def __exit__(self, *exception: object) -> None:
        if self._pushed:
            _pop(None)
            if self._replaced:
                _push(self._replaced)
