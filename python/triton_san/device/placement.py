"""Keeps results on the device of their inputs, and refuses the calls that mix sides, as torch does.

Only a place that is sure can raise. A result is as sure as the surest of its inputs on the device.
"""

import re
import sys
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from triton_san.device import autocast
from triton_san.device.residence import MAYBE_ON_HOST, place_of, place_of_storage, put_storage
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs, storage_of, tensors_in
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.hooks.operators import PLAIN_DISPATCH
from triton_san.hooks.storages import Place, peek


class _PlaceRule(Enum):
    """What a function makes of its tensors' places."""

    OWN_RULE = auto()  # it gives no new tensor, or its rule says where that is
    UNKNOWN = auto()  # it may take tensors from both sides, and its results are only guessed
    COMPUTES = auto()  # its tensors must be together, but one with a single element may stand for a number
    ELEMENTWISE = auto()  # only a host tensor with no dimensions may
    LIKE_FIRST = auto()  # only its first argument has a say
    INDEXES = auto()  # the indices may be on the host


_OWN_RULE = re.compile(
    r"size|stride|dim|numel|data_ptr|is_\w+|element_size|storage_offset|untyped_storage|item|tolist|__len__|__hash__"
    r"|__[gs]et__|to|cuda|cpu|type|type_as|as_tensor|asarray|pin_memory|view|copy_|backward|grad|requires_grad_|__deepcopy__"
)
_ELEMENTWISE = re.compile(
    r"_*[ri]?(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|eq|ne|[lg][te]|matmul)_*|(logical|bitwise)_\w+"
    r"|(max|min)imum|where|cat|concat|stack|equal|allclose|isclose"
)
_MAY_MIX = re.compile(
    r"set_|result_type|_foreach_\w+|_fused_\w+|_amp_\w+|\w*ctc_loss|\w*_packed_sequence"
    r"|_pack_padded_sequence|\w*(lstm|gru|rnn)\w*|\w*split\w*|broadcast_\w+|atleast_\w+|\w*sparse\w*|\w*nested\w*"
    r"|_\w+_attention\w*|_assert\w*|\w*copy|_\w*copy\w*|tensor|unsafe_\w+|\w*quantize\w*|_\w*grouped_mm|_has_\w+|\w*as_strided\w*"
    r"|_(shape|dim)_\w+|lift\w*|interpolate|upsample\w*|record_stream"
)
_LIKE_FIRST = re.compile(r"\w+_as_?|new(_\w+)?|\w+_like")
_INDEXING = re.compile(r"__[gs]etitem__|_*(unsafe_)?index(_put)?(_impl)?_?")
_MIXED = "Expected all tensors to be on the same device, but found at least two devices, {} and {}!"

_PASS_CALLS_ON = ("triton_san.hooks.calls", "triton_san.patching")

_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_uses: dict[Function, _PlaceRule] = {}


def _use_of(function: Function) -> _PlaceRule:
    name = getattr(getattr(function, "overloadpacket", function), "__name__", "")
    module = getattr(function, "__module__", None) or "torch"  # a method of a class in C has none
    is_torchs = module in ("torch", "torch._tensor", "torch.functional", "torch.nn.functional", "torch._ops.aten")
    if not (is_torchs or module.startswith("torch._C")):
        return _PlaceRule.OWN_RULE if module == "torch.autograd" else _PlaceRule.UNKNOWN
    for pattern, use in (
        (_OWN_RULE, _PlaceRule.OWN_RULE),
        (_LIKE_FIRST, _PlaceRule.LIKE_FIRST),
        (_INDEXING, _PlaceRule.INDEXES),
        (_ELEMENTWISE, _PlaceRule.ELEMENTWISE),
    ):
        if pattern.fullmatch(name):
            return use
    return _PlaceRule.UNKNOWN if _MAY_MIX.fullmatch(name) else _PlaceRule.COMPUTES


def is_the_programs_call() -> bool:
    """Whether the call that is being served came from the program, and not from triton-san's own work."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not calls.mode.__torch_function__.__code__:
        frame = frame.f_back
    while frame and (frame := frame.f_back):
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) != "torch":
            return package != "triton_san" or frame.f_globals["__name__"].startswith(_PASS_CALLS_ON)
    return True


def name_of(device: int | None) -> str:
    return "cpu" if device is None else f"cuda:{device}"


def _refuse_mixed(use: _PlaceRule, placed: list[tuple[Tensor, Place]]) -> None:
    def counts(tensor: Tensor, where: Place) -> bool:
        if where.is_guess or type(tensor).__torch_dispatch__ is not PLAIN_DISPATCH:
            return False
        if use is _PlaceRule.ELEMENTWISE:
            return tensor.numel() > 0 and (tensor.dim() > 0 or where.device is not None)
        return tensor.numel() > 1

    sides = list(dict.fromkeys(where.device for tensor, where in placed if counts(tensor, where)))
    if len(sides) < 2 or use is _PlaceRule.UNKNOWN or not is_the_programs_call():
        return
    if use is not _PlaceRule.INDEXES:
        first, second, *_ = sorted(sides, key=lambda device: device is None)
        raise RuntimeError(_MIXED.format(name_of(first), name_of(second)))
    (indexed, home), *others = placed
    if counts(indexed, home) and any(
        where.device not in (None, home.device) and counts(one, where) for one, where in others
    ):
        raise RuntimeError(
            f"indices should be either on cpu or on the same device as the indexed tensor ({name_of(home.device)})"
        )


def _place_of_result(use: _PlaceRule, placed: list[tuple[Tensor, Place]]) -> Place | None:
    """Return where the results of a call with tensors from several places are, unless they are all on the host."""
    on_device = [(tensor, where) for tensor, where in placed if where.device is not None]
    if not on_device:
        return None
    is_hosted = any(where.device is None and not where.is_guess and tensor.dim() for tensor, where in placed)
    if is_hosted and all(tensor.numel() == 1 for tensor, _ in on_device):
        return MAYBE_ON_HOST  # the device's tensors stood for numbers
    where = min((where for _, where in on_device), key=lambda where: where.is_guess)
    return where._replace(is_guess=True) if is_hosted and use is not _PlaceRule.INDEXES else where


def _keep_together(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    try:
        use = _uses[function]
    except KeyError:
        use = _uses[function] = _use_of(function)
    if use is _PlaceRule.OWN_RULE:
        return rule(function, args, kwargs)
    given = (*args, *kwargs.values()) if kwargs else args
    # The value that is assigned is copied, and may come from either side.
    given = given[:1] if use is _PlaceRule.LIKE_FIRST else given[:2] if function is Tensor.__setitem__ else given
    inputs, places = [], []
    for tensor in tensors_in(given):
        inputs.append(storage := storage_of(tensor))
        places.append(place_of(tensor) if storage is None else place_of_storage(storage))
    where = places[0] if places else None
    if where and places.count(where) < len(places):
        placed = list(zip(tensors_in(given), places, strict=True))
        if kwargs.get("device") is None:
            _refuse_mixed(use, placed)
        where = _place_of_result(use, placed)
    if where and where.device is not None and _is_any_autocast_enabled():
        result = autocast.call_on_device(rule, function, args, kwargs)
    else:
        result = rule(function, args, kwargs)
    if where and (where.device is not None or where is MAYBE_ON_HOST) and kwargs.get("device") is None:
        where = where._replace(is_guess=True) if use is _PlaceRule.UNKNOWN else where
        for storage in map(storage_of, tensors_in((result,))):
            mark = peek(storage).place
            is_open = not mark or (mark.is_guess and mark.device is not None and storage not in inputs)
            if storage is not None and is_open:
                put_storage(storage, where)
    return result


def install() -> None:
    calls.subscribe(CallStage.PLACEMENT, _keep_together)
