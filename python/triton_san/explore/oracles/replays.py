"""What the oracles that call the code under test again have in common. They do so once the test has ended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from triton_san.hooks.arguments import Args, Kwargs, map_tensors, tensors_in
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.comparisons import Operand
from triton_san.host.wide.randomness import RandomState
from triton_san.host.wide.session import WideRun
from triton_san.host.wide.twins import is_plain
from triton_san.process.callers import host_site
from triton_san.report.finding import Site

_MOST_BYTES = 64 << 20  # of the arguments of a call that is kept


def _copy(tensor: Tensor) -> Tensor:
    """The copy has the tensor's strides, unless some of its elements share memory."""
    if not all(tensor.stride()) or not tensor.numel():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    copy = tensor.new_empty_strided(tensor.shape, tensor.stride())
    return copy.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def can_be_kept(args: Args, kwargs: Kwargs) -> bool:
    with unseen():
        tensors = list(tensors_in((args, kwargs)))
        return bool(tensors) and all(map(is_plain, tensors)) and sum(one.nbytes for one in tensors) <= _MOST_BYTES


@dataclass(frozen=True)
class KeptCall:
    """A call with copies of its tensors, and the state of the random numbers before it."""

    function: Callable[..., Any]
    arguments: tuple[Args, Kwargs]
    site: Site
    random_state: RandomState

    @classmethod
    def of(cls, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> "KeptCall":
        return cls(function, map_tensors(_copy, (args, kwargs)), host_site("called here", access="read"), RandomState())

    def fresh_arguments(self) -> tuple[Args, Kwargs]:
        return map_tensors(_copy, self.arguments)

    def run(self, args: Args, kwargs: Kwargs) -> Any:
        self.random_state.restore()
        return self.function(*args, **kwargs)


def side_of(run: WideRun, tensor: Tensor) -> Operand:
    with unseen():
        return Operand.of(run.twins, tensor, tensor.shape)


def launches_since(run: WideRun, count: int) -> int:
    """Returns the mask of the launches that came after the first `count`."""
    return (1 << len(run.launches.records) + 1) - (1 << count + 1)
