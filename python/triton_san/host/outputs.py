"""Finds where torch computes on elements that nothing wrote, in a tensor that a kernel was given.

Most outputs are written whole, and one scan clears them for good. A call that gets any other runs under a dispatch
mode, which sees torch's own operators: those that move elements pass the unwritten ones on, and the rest compute.
"""

import ctypes
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from triton_san.abi import TensorHeader
from triton_san.host.allocations import FLOATS_WITH_NAN, WIDE_FLOATS
from triton_san.host.cuda.residence import tensors_in
from triton_san.host.interception import Function, Rule, has_python_kernel, interceptor, storage_of
from triton_san.patching import Patches
from triton_san.process import hollow, runtime, storages
from triton_san.report.recorder import recorder

# By the name of the program's call. The commonest are here only to be quick.
_UNSCREENED = {
    *("__get__", "size", "stride", "dim", "numel", "data_ptr", "is_contiguous", "view", "detach", "element_size"),
    *("tolist", "numpy", "__array__", "__reduce_ex__", "__deepcopy__", "backward", "grad"),
}
_SHOWING = ("__repr__", "__format__")  # these compute, but only to lay the numbers out
# What a program does with a buffer that it has filled with NaN, to see what is left of that
_SEEKS_NAN = re.compile(r"_*(is(nan|inf|finite|close)|allclose|equal|eq|ne|nan\w+?)_*")
# By the name of the operator
_READS_NO_VALUES = re.compile(
    r"\w+_like|new_\w+|(sym|is|_has|_assert|_is)_(?!all|any)\w+|(_foreach_)?zero|fill|fill_diagonal|resize(_as)?|set"
    r"|normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal|_local_scalar_dense|record_stream"
    r"|_unsafe_view|_pin_memory|size|stride|numel|dim|storage_offset|_foreach_copy"
)
_MOVES = re.compile(
    r"clone|(\w+_)?copy|cat|stack|(_unsafe_)?index|index_(select|put|fill)|_index_put_impl|gather|take|put|where|flip"
    r"|roll|repeat|masked_(select|fill|scatter)|(\w+_)?scatter|tri[lu]|constant_pad_nd|(reflection|replication)_pad\dd"
    r"|embedding|(slice|select|diagonal)_backward|diag_embed|pixel_(un)?shuffle|im2col"
)
_UPDATES_SOME = re.compile(r"(index|scatter)_(add|reduce)")  # they leave the rest of `self` as it is
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CHOOSERS = ("index", "indices", "condition", "mask", "repeats")
_MOST_IGNORED = 1 << 20  # a selection from more elements than this is followed only if it takes a good part of them

_is_showing = ContextVar("is_showing", default=False)

patches = Patches()


@dataclass(frozen=True)
class _Gaps:
    """The unwritten elements of a tensor."""

    flags: torch.Tensor
    state: storages.Unwritten
    storage: Any


def _call_runtime(name: str, tensor: torch.Tensor, state: storages.Unwritten, flags: torch.Tensor) -> int:
    storage, size = tensor.untyped_storage(), tensor.element_size()
    header = TensorHeader(
        storage.data_ptr(), storage.nbytes(), state.pattern, state.window, tensor.data_ptr(), size, tensor.dim()
    )
    view = runtime.words([*header, *chain(*zip(tensor.shape, tensor.stride(), strict=True))])
    return runtime.call(name, ctypes.addressof(view), flags.data_ptr())


def _no_flags(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros(tensor.shape, dtype=torch.uint8, device="cpu")


def _find_gaps(tensor: torch.Tensor) -> _Gaps | None:
    if not _has_output([tensor]) or not (state := storages.find_unwritten(storage := tensor.untyped_storage())):
        return None
    flags = _no_flags(tensor)
    return _Gaps(flags, state, storage) if _call_runtime("flag_unwritten", tensor, state, flags) else None


def _leave_gaps(tensor: torch.Tensor, flags: torch.Tensor, source: _Gaps) -> None:
    """A copy of an unwritten element is unwritten too."""
    storage, is_nan = storage_of(tensor), source.state.is_nan
    if storage is None or tensor.dtype == torch.bool or (is_nan and tensor.dtype not in FLOATS_WITH_NAN):
        return
    state = storages.expect_unwritten(storage, tensor.dtype in WIDE_FLOATS, pattern=source.state.pattern)
    if state and state.is_nan == is_nan:
        _call_runtime("refill_unwritten", tensor, state, flags.contiguous())
        state.given = source.state.given
        storages.inherit_allocation(storage, source.storage)


def _report(operator: Any, tensor: torch.Tensor, gaps: _Gaps) -> None:
    from triton_san.checks.outputs import unwritten_finding

    assert gaps.state.given
    name, dtype = f"`{operator.overloadpacket.__name__}`", str(tensor.dtype).removeprefix("torch.")
    flags = gaps.flags.numpy().astype(bool)
    recorder.report(unwritten_finding(name, dtype, flags, gaps.state.given, storages.allocated_at(gaps.storage)))


@cache
def _base_name(operator: Any) -> str:
    return operator.overloadpacket.__name__.removesuffix("_")


def _is_move(operator: Any, named: dict[str, Any]) -> bool:
    return bool(_MOVES.fullmatch(_base_name(operator))) and not (named.get("accumulate") or named.get("reduce"))


def _computed_on(operator: Any, named: dict[str, Any]) -> Iterator[torch.Tensor]:
    name = _base_name(operator)
    if _is_move(operator, named):
        return tensors_in(named.get(chooser) for chooser in _CHOOSERS)
    spares_self = _MOVES.fullmatch(name) or _UPDATES_SOME.fullmatch(name) or named.get("beta") == 0
    outs = {argument.name for argument in operator._schema.arguments if argument.is_out}
    return tensors_in(value for key, value in named.items() if key not in outs and not (key == "self" and spares_self))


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

    def as_flags(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_flags, value))
        if isinstance(value, torch.Tensor):
            return gaps[id(value)].flags if id(value) in gaps else _no_flags(value)
        return value

    on_flags = named | {
        key: 0 if key == "value" and not torch.is_tensor(value) else as_flags(value) for key, value in moved.items()
    }
    if "out" in named:
        on_flags["out"] = _no_flags(result)
    positional: list[Any] = [on_flags.pop(key) for key in list(named)[: len(args)]]
    flags = positional[0] if _base_name(operator) == "_to_copy" else operator(*positional, **on_flags)
    if flags.shape == result.shape and flags.dtype == torch.uint8 and flags.any():
        _leave_gaps(result, flags, next(iter(gaps.values())))
    return result


class _Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, seeks_nan: bool = False) -> None:
        super().__init__()
        self.seeks_nan = seeks_nan

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import it, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            is_judged = operator.namespace == "aten" and not types and _has_output((*args, *kwargs.values()))
        if not is_judged or _READS_NO_VALUES.fullmatch(_base_name(operator)) or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if has_python_kernel(operator, "CUDA") and operator.has_kernel_for_dispatch_key(_COMPOSITE):
            return operator(*args, **kwargs)  # taken apart, it would not reach the library's kernel
        with self:  # in inference mode, torch hasn't taken composite operators apart
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if operator.is_view:
            return operator(*args, **kwargs)
        named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs
        with torch._C.DisableTorchFunction():
            for tensor in _computed_on(operator, named):
                if (gaps := _find_gaps(tensor)) and not (self.seeks_nan and gaps.state.is_nan):
                    _report(operator, tensor, gaps)
            if _is_move(operator, named):
                return _move(operator, named, args, kwargs)
        return operator(*args, **kwargs)


def _has_output(values: Iterable[Any]) -> bool:
    """This is all that most calls pay, so it makes no generator."""
    for value in values:
        if isinstance(value, torch.Tensor):
            if storages.is_output(storage_of(value)):
                return True
        elif type(value) in (list, tuple) and value and type(value[0]) is not int and _has_output(value):
            return True
    return False


def _screen(rule: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name in _UNSCREENED or not (_has_output(args) or (kwargs and _has_output(kwargs.values()))):
        return rule(function, args, kwargs)
    if name in _SHOWING or _is_showing.get():
        token = _is_showing.set(True)
        try:
            return rule(function, args, kwargs)
        finally:
            _is_showing.reset(token)
    with _Operators(seeks_nan=bool(_SEEKS_NAN.fullmatch(name))):
        return rule(function, args, kwargs)


def _follow_gradients(node: Any, gradients: Any) -> None:
    """Torch's own nodes call no function that the program's mode would see."""
    with torch._C.DisableTorchFunction():
        if not _has_output(gradients):
            return
    for following, _ in node.next_functions:
        if following is not None and not isinstance(following, torch.autograd.function.BackwardCFunction):
            _watch_node(following)


def _watch_node(node: Any) -> None:
    mode = _Operators()

    def enter(gradients: Any) -> None:
        mode.__enter__()

    def leave(gradients: Any, _: Any) -> None:
        mode.__exit__(None, None, None)
        _follow_gradients(torch._C._current_autograd_node(), gradients)

    if not node.metadata.get(__name__):
        node.metadata[__name__] = True
        node.register_prehook(enter)
        node.register_hook(leave)


@patches.wrap("torch.autograd.function:BackwardCFunction.apply", "see torch compute on a gradient that a kernel wrote")
def _run_custom_node(apply: Function, node: Any, /, *args: Any) -> Any:
    gradients = apply(node, *args)
    if storages.outputs:
        _follow_gradients(node, gradients if isinstance(gradients, tuple) else [gradients])
    return gradients


def install() -> None:
    interceptor.screen = _screen
    patches.apply()
