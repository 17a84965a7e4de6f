"""Judges torch's operators on pending outputs. One that moves elements passes the unwritten ones on."""

import ctypes
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch

from triton_san.abi import TensorHeader
from triton_san.checks.outputs.host.pending import has_output
from triton_san.checks.outputs.wording import Receiver, unwritten_finding
from triton_san.hooks import hollow, lifetimes
from triton_san.hooks.allocations import FLOATS_WITH_NAN, WIDE_FLOATS
from triton_san.hooks.arguments import Args, Kwargs, map_tensors, storage_of, tensors_in
from triton_san.hooks.effects import effects_of, has_python_kernel
from triton_san.hooks.operators import OperatorStage, watching
from triton_san.hooks.unwritten import (
    Unwritten,
    expect_unwritten,
    find_unwritten,
)
from triton_san.process import runtime
from triton_san.report.recorder import recorder

# These look at their arguments, and neither compute on them nor pass them on in a way that is followed.
_HARMLESS = re.compile(
    r"(sym|is|_has|_assert|_is)_(?!all|any)\w+|fill|fill_diagonal|_local_scalar_dense|_pin_memory|_foreach_copy"
    r"|size|stride|numel|dim|storage_offset"
)
_UPDATES_SOME = re.compile(r"(index|scatter)_(add|reduce)")  # they leave the rest of `self` as it is
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CHOOSERS = ("index", "indices", "condition", "mask", "repeats")
_MOST_IGNORED = 1 << 20  # a selection from more elements than this is followed only if it takes a good part of them


@dataclass(frozen=True)
class _Gaps:
    """The unwritten elements of a tensor."""

    flags: torch.Tensor
    state: Unwritten
    storage: Any


def _call_runtime(name: str, tensor: torch.Tensor, state: Unwritten, flags: torch.Tensor) -> int:
    storage, size = tensor.untyped_storage(), tensor.element_size()
    header = TensorHeader(
        storage.data_ptr(), storage.nbytes(), state.pattern, state.window, tensor.data_ptr(), size, tensor.dim()
    )
    view = runtime.words([*header, *chain(*zip(tensor.shape, tensor.stride(), strict=True))])
    return runtime.call(name, ctypes.addressof(view), flags.data_ptr())


def _no_flags(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros(tensor.shape, dtype=torch.uint8, device="cpu")


def _find_gaps(tensor: torch.Tensor) -> _Gaps | None:
    if not has_output([tensor]) or not (state := find_unwritten(storage := tensor.untyped_storage())):
        return None
    flags = _no_flags(tensor)
    return _Gaps(flags, state, storage) if _call_runtime("flag_unwritten", tensor, state, flags) else None


def _leave_gaps(tensor: torch.Tensor, flags: torch.Tensor, source: _Gaps) -> None:
    """Marks the flagged elements of a copy as unwritten, like those that they were copied from."""
    storage, is_nan = storage_of(tensor), source.state.is_nan
    if storage is None or tensor.dtype == torch.bool or (is_nan and tensor.dtype not in FLOATS_WITH_NAN):
        return
    state = expect_unwritten(storage, tensor.dtype in WIDE_FLOATS, pattern=source.state.pattern)
    if state and state.is_nan == is_nan:
        _call_runtime("refill_unwritten", tensor, state, flags.contiguous())
        state.output = source.state.output
        lifetimes.inherit_allocation(storage, source.storage)


def _report(operator: Any, tensor: torch.Tensor, gaps: _Gaps) -> None:
    name, dtype = f"`{effects_of(operator).name}`", str(tensor.dtype).removeprefix("torch.")
    receiver, flags = Receiver(*gaps.state.output.receiver), gaps.flags.numpy().astype(bool)
    recorder.report(unwritten_finding(name, dtype, flags, receiver, lifetimes.allocated_at(gaps.storage)))


def _base_name(operator: Any) -> str:
    return effects_of(operator).name.removesuffix("_")


def _is_move(operator: Any, named: dict[str, Any]) -> bool:
    return effects_of(operator).may_only_move and not (named.get("accumulate") or named.get("reduce"))


def _computed_on(operator: Any, named: dict[str, Any]) -> Iterator[torch.Tensor]:
    if _is_move(operator, named):
        return tensors_in(named.get(chooser) for chooser in _CHOOSERS)
    effects = effects_of(operator)
    spares_self = effects.may_only_move or _UPDATES_SOME.fullmatch(_base_name(operator)) or named.get("beta") == 0
    return tensors_in(named[key] for key in effects.read_names(named) if not (key == "self" and spares_self))


def _move(operator: Any, named: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the operator, and then again on flags, to learn where the unwritten elements went."""
    in_place = operator.overloadpacket.__name__.endswith("_")
    moved = {key: value for key, value in named.items() if key not in (*_CHOOSERS, "out")}
    sources = list(tensors_in(value for key, value in moved.items() if not (in_place and key == "self")))
    result = operator(*args, **kwargs)
    if not isinstance(result, torch.Tensor) or hollow.is_hollow(storage_of(result)):
        return result
    followed = (tensor for tensor in sources if tensor.numel() <= max(_MOST_IGNORED, 16 * result.numel()))
    gaps = {id(tensor): found for tensor in followed if (found := _find_gaps(tensor))}
    if not gaps or any(found.storage is storage_of(result) for found in gaps.values()):
        return result

    def flags_of(tensor: torch.Tensor) -> torch.Tensor:
        return gaps[id(tensor)].flags if id(tensor) in gaps else _no_flags(tensor)

    on_flags = named | {
        key: 0 if key == "value" and not torch.is_tensor(value) else map_tensors(flags_of, value)
        for key, value in moved.items()
    }
    if "out" in named:
        on_flags["out"] = _no_flags(result)
    positional: list[Any] = [on_flags.pop(key) for key in list(named)[: len(args)]]
    flags = positional[0] if _base_name(operator) == "_to_copy" else operator(*positional, **on_flags)
    if flags.shape == result.shape and flags.dtype == torch.uint8 and flags.any():
        _leave_gaps(result, flags, next(iter(gaps.values())))
    return result


def _judge(seeks_nan: bool, operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
    with torch._C.DisableTorchFunction():
        is_judged = operator.namespace == "aten" and not types and has_output((*args, *kwargs.values()))
    if not is_judged or _HARMLESS.fullmatch(_base_name(operator)):
        return operator(*args, **kwargs)
    if has_python_kernel(operator, "CUDA") and operator.has_kernel_for_dispatch_key(_COMPOSITE):
        return operator(*args, **kwargs)  # taken apart, it would not reach the library's kernel
    with judging(seeks_nan):  # in inference mode, torch hasn't taken composite operators apart
        if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
            return result
    if effects_of(operator).touches_no_elements:
        return operator(*args, **kwargs)
    named = effects_of(operator).name_arguments(args, kwargs)
    with torch._C.DisableTorchFunction():
        for tensor in _computed_on(operator, named):
            if (gaps := _find_gaps(tensor)) and not (seeks_nan and gaps.state.is_nan):
                _report(operator, tensor, gaps)
        if _is_move(operator, named):
            return _move(operator, named, args, kwargs)
    return operator(*args, **kwargs)


_JUDGES = {seeks_nan: partial(_judge, seeks_nan) for seeks_nan in (False, True)}


def judging(seeks_nan: bool = False) -> watching:
    """A context in which operators are judged. With `seeks_nan`, looking at a buffer of NaNs is no finding."""
    return watching(OperatorStage.CHECKS, _JUDGES[seeks_nan])
