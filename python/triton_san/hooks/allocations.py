"""Watches where tensors are allocated, which are left unwritten, and whose addresses the program takes."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch

from triton_san import settings
from triton_san.hooks import calls, lifetimes
from triton_san.hooks.arguments import are_sizes, storage_of
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.hooks.unwritten import (
    LAZY_BYTES,
    find_unwritten,
    mark_added_unwritten,
    mark_unwritten,
    restore_unwritten,
)
from triton_san.patching import Patches
from triton_san.process.events import Announcement

_UNWRITTEN = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(torch.Tensor.new_empty, torch.Tensor.new_empty_strided),
)
_MOVES = (torch.Tensor.to, torch.Tensor.cuda)
_WRITTEN = (
    *(torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.randint, torch.randperm),
    *(torch.zeros_like, torch.ones_like, torch.full_like, torch.rand_like, torch.randn_like, torch.randint_like),
    *(torch.tensor, torch.arange, torch.linspace, torch.eye, torch.cat, torch.stack, torch.clone),
    *(torch.Tensor.new_zeros, torch.Tensor.new_ones, torch.Tensor.new_full, torch.Tensor.new_tensor),
    *(torch.Tensor.clone, torch.Tensor.contiguous, *_MOVES),
)
WIDE_FLOATS = (torch.float32, torch.float64, torch.bfloat16)
FLOATS_WITH_NAN = (*WIDE_FLOATS, torch.float16)  # those in which one pattern can be a NaN

patches = Patches()
allocated: Announcement[[Any]] = Announcement()  # with the new storage
constructed: Announcement[[torch.Tensor, tuple[Any, ...]]] = Announcement()  # by `torch.Tensor`, with these arguments


def _real_storage(tensor: Any) -> Any:
    """Returns a tensor's storage, or None for a subclass's or a tracer's, which only pretends to hold memory."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or torch._is_functional_tensor(tensor):
        return None
    return storage_of(tensor) if torch._C._has_storage(tensor) else None


def _is_filled_by_torch() -> bool:
    """Whether torch fills what `empty` returns, with NaN or with an integer type's largest number."""
    return torch.are_deterministic_algorithms_enabled() and torch.utils.deterministic.fill_uninitialized_memory


def _note_allocation(storage: Any) -> None:
    if not lifetimes.allocated_at(storage):  # a copy of unwritten elements has taken their line
        lifetimes.note_allocation(storage)
    allocated.emit(storage)


def _leave_unwritten(tool: str | None, storage: Any, dtype: torch.dtype) -> None:
    if _is_filled_by_torch():
        if tool == "asan" and dtype in FLOATS_WITH_NAN:
            mark_unwritten(storage, True, with_nan=True)
    elif tool == "asan":
        mark_unwritten(storage, dtype in WIDE_FLOATS)
    elif storage.nbytes() < LAZY_BYTES:
        # Leftovers in the heap would make the findings differ from run to run.
        ctypes.memset(storage.data_ptr(), 0, storage.nbytes())


def _inherit_unwritten(copy: torch.Tensor, source: torch.Tensor) -> None:
    """`torch.empty(n).cuda()` is as unwritten as `torch.empty(n, device="cuda")`."""
    storage = _real_storage(source)
    is_same_bytes = (
        storage is not None
        and (copy.dtype, copy.stride(), copy.nbytes) == (source.dtype, source.stride(), storage.nbytes())
        and not source.storage_offset()
    )
    if is_same_bytes and (state := find_unwritten(storage)):
        restore_unwritten(copy.untyped_storage(), state)


def _allocate(
    tool: str | None, is_written: bool, inner: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    tensor = inner(function, args, kwargs)
    if kwargs.get("out") is None and not (args and tensor is args[0]):
        with torch._C.DisableTorchFunction():
            if (storage := _real_storage(tensor)) is not None:
                _note_allocation(storage)
                if not is_written:
                    _leave_unwritten(tool, storage, tensor.dtype)
                elif function in _MOVES:
                    _inherit_unwritten(tensor, args[0])
    return tensor


def _allocate_by_size(
    tool: str | None, inner: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`tensor.new` takes either sizes or data."""
    return _allocate(tool, not are_sizes(args[1:]), inner, function, args, kwargs)


def _resize(tool: str | None, inner: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    storage = _real_storage(args[0])
    if storage is None:
        return inner(function, args, kwargs)
    held, result = storage.nbytes(), inner(function, args, kwargs)
    if not held:
        lifetimes.note_allocation(storage)
        _leave_unwritten(tool, storage, args[0].dtype)
    elif storage.nbytes() > held and tool == "asan" and not _is_filled_by_torch():
        mark_added_unwritten(storage, args[0].dtype in WIDE_FLOATS, held)
    return result


def _fill(inner: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Suites fill what torch.empty gives with NaN, so that reading it shows. Our pattern then becomes a NaN too."""
    value = args[1] if len(args) > 1 else kwargs.get("value")
    storage = _real_storage(args[0]) if isinstance(value, float) and math.isnan(value) else None
    is_whole = storage is not None and args[0].dtype in FLOATS_WITH_NAN and args[0].nbytes == storage.nbytes()
    state = find_unwritten(storage) if is_whole else None
    result = inner(function, args, kwargs)
    if state and not state.position:
        mark_unwritten(storage, True, with_nan=True)
    return result


@patches.replace("torch:Tensor.__init__", "see torch.Tensor(n), which no torch function mode does")
def _watch_constructor(stock: Any) -> Any:
    def initialise(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> None:
        if isinstance(following := super(torch.Tensor, tensor).__init__, MethodType):
            following(*args, **kwargs)  # that of a class which a subclass mixes in
        elif type(tensor) is torch.Tensor:
            constructed.emit(tensor, args)
        if type(tensor) is torch.Tensor and are_sizes(args):
            with torch._C.DisableTorchFunction():
                if (storage := _real_storage(tensor)) is not None:
                    _note_allocation(storage)
                    _leave_unwritten(settings.current().tool, storage, tensor.dtype)

    return initialise


def _take_address(inner: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (storage := _real_storage(args[0])) is not None:
        lifetimes.note_address_taken(storage)
    return inner(function, args, kwargs)


def install(tool: str | None) -> None:
    """Call this after the device has set its default rule."""
    wrappers: dict[Function, Callable[..., Any]] = {
        **dict.fromkeys(_UNWRITTEN, partial(_allocate, tool, False)),
        **dict.fromkeys(_WRITTEN, partial(_allocate, tool, True)),
        **dict.fromkeys((torch.Tensor.resize_, torch.Tensor.resize_as_), partial(_resize, tool)),
        torch.Tensor.new: partial(_allocate_by_size, tool),
        torch.Tensor.fill_: _fill,
        torch.Tensor.data_ptr: _take_address,
    }
    for function, wrapper in wrappers.items():
        calls.subscribe(CallStage.ALLOCATIONS, wrapper, [function])
    patches.apply()
