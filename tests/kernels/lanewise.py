"""Runs many elementwise expressions in one kernel, since compiling costs far more than running."""

import inspect
import linecache
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda
from triton.language.extra.hip import libdevice as hip


def functions_of(library):
    return {name: value for name, value in vars(library).items() if inspect.isfunction(value)}


def overloads_of(function):
    """The table that a function hands to `extern_elementwise`."""
    operands = [None for name in inspect.signature(function).parameters if not name.startswith("_")]
    with mock.patch.object(core, "extern_elementwise") as call:
        function(*operands, _semantic=mock.Mock())
    return call.call_args.args[3]


def evaluate(expressions, device="cpu", **inputs):
    """Maps each expression over the named arrays to its values. `expressions` gives each one's numpy type."""
    (lanes,) = {len(array) for array in inputs.values()}
    tensors = {name: torch.from_numpy(np.ascontiguousarray(array)).to(device) for name, array in inputs.items()}
    results = {text: torch.from_numpy(np.zeros(lanes, dtype)).to(device) for text, dtype in expressions.items()}
    parameters = [f"{name}_ptr" for name in inputs] + [f"out{index}" for index in range(len(results))]
    lines = [
        f"def kernel({', '.join(parameters)}):\n",
        f"    lane = tl.arange(0, {lanes})\n",
        *(f"    {name} = tl.load({name}_ptr + lane)\n" for name in inputs),
        *(f"    tl.store(out{index} + lane, {text})\n" for index, text in enumerate(results)),
    ]
    file = f"<lanewise {len(linecache.cache)}>"
    linecache.cache[file] = (0, None, lines, file)
    scope = {"__name__": __name__, "tl": tl, "libdevice": libdevice, "cuda": cuda, "hip": hip}
    exec(compile("".join(lines), file, "exec"), scope)
    triton.jit(scope["kernel"])[(1,)](*tensors.values(), *results.values())
    return {text: tensor.cpu().numpy() for text, tensor in results.items()}


def errors_in_ulps(actual, expected):
    """How far each lane is from a more precise value. Infinite where only one is NaN, or zeros differ in sign."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        step = np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max / 2))
        errors = np.nan_to_num(np.abs(actual.astype(np.longdouble) - expected) / step, nan=np.inf)
    same = (actual == rounded) & np.isinf(actual) | np.isnan(actual) & np.isnan(expected)
    errors[(actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(expected))] = np.inf
    return np.where(same, 0, errors)
