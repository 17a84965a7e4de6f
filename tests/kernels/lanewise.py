"""Runs many elementwise expressions in one kernel, since compiling costs far more than running."""

import linecache

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda
from triton.language.extra.hip import libdevice as hip


def evaluate(expressions, **inputs):
    """Maps each expression over the named arrays to its values. `expressions` gives each one's numpy type."""
    (lanes,) = {len(array) for array in inputs.values()}
    tensors = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in inputs.items()}
    results = {text: torch.from_numpy(np.zeros(lanes, dtype)) for text, dtype in expressions.items()}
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
    return {text: tensor.numpy() for text, tensor in results.items()}


def errors_in_ulps(actual, expected):
    """How far each lane is from a more precise value. Infinite where only one is NaN, or zeros differ in sign."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        step = np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max / 2))
        errors = np.nan_to_num(np.abs(actual.astype(np.longdouble) - expected) / step, nan=np.inf)
    same = (actual == rounded) & np.isinf(actual) | np.isnan(actual) & np.isnan(expected)
    errors[(actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(expected))] = np.inf
    return np.where(same, 0, errors)
