"""Lets a feature surround each of the interceptor's rules for a while. With none, calls go straight to the rules."""

import threading
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from triton_san.host.interception import Function, Interceptor, Rule, interceptor

Surrounding = Callable[[Rule, Function, tuple[Any, ...], dict[str, Any]], Any]  # is given the rule to go on with

_FAKE = torch._C._TorchDispatchModeKey.FAKE

_active: list[Surrounding] = []  # innermost first
_changing = threading.RLock()


def _surrounded(
    mode: Interceptor, function: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
) -> Any:
    if is_dynamo_compiling():
        return function(*args, **(kwargs or {}))

    def usual(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return Interceptor.__torch_function__(mode, function, types, args, kwargs)

    rule: Rule = usual
    for surrounding in () if torch._C._get_dispatch_mode(_FAKE) else _active:  # a tracer does no work
        rule = partial(surrounding, rule)
    return rule(function, args, kwargs or {})


def surround(surrounding: Surrounding) -> None:
    with _changing:
        if surrounding not in _active:
            _active.append(surrounding)
        interceptor.__dict__["__torch_function__"] = MethodType(_surrounded, interceptor)


def withdraw(surrounding: Surrounding) -> None:
    with _changing:
        if surrounding in _active:
            _active.remove(surrounding)
        if not _active:
            interceptor.__dict__.pop("__torch_function__", None)
