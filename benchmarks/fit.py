"""Compares the shared memory that `--fit` finds with that of a whole compile by Triton's NVIDIA backend.

triton-san asan python benchmarks/fit.py
"""

import os
import sys
import tempfile
import time
from importlib import import_module
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from triton_san.compile.nvidia import needs_of


def matmul(a_ptr, b_ptr, c_ptr, K, stride, M: tl.constexpr, STEP: tl.constexpr):
    rows, steps = tl.arange(0, M), tl.arange(0, STEP)
    total = tl.zeros([M, M], tl.int32 if a_ptr.dtype.element_ty == tl.int8 else tl.float32)
    for k in range(0, K, STEP):
        a = tl.load(a_ptr + rows[:, None] * K + (k + steps[None, :]) * stride)
        total += tl.dot(a, tl.load(b_ptr + (k + steps[:, None]) * M + rows[None, :]))
    tl.store(c_ptr + rows[:, None] * M + rows[None, :], total)


def tiled_matmul(a_ptr, b_ptr, c_ptr, K, M: tl.constexpr):
    a = tl.make_tensor_descriptor(a_ptr, [M, K], [K, 1], [M, 64])
    b = tl.make_tensor_descriptor(b_ptr, [K, M], [M, 1], [64, M])
    total = tl.zeros([M, M], tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(a.load([0, k]), b.load([k, 0]), total)
    tl.make_tensor_descriptor(c_ptr, [M, M], [M, 1], [M, M]).store([0, 0], total)


def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, DIM: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    q, total, weight = tl.load(q_ptr + tile), tl.zeros([64, DIM], tl.float32), tl.zeros([64], tl.float32)
    for start in range(0, length, 64):
        scores = tl.exp(tl.dot(q, tl.load(k_ptr + start * DIM + tile).T))
        weight += tl.sum(scores, 1)
        total = tl.dot(scores.to(q.dtype), tl.load(v_ptr + start * DIM + tile), total)
    tl.store(out_ptr + tile, total / weight[:, None])


def row(x_ptr, out_ptr, n, HOW: tl.constexpr):
    i = tl.arange(0, 1024)
    x = tl.load(x_ptr + i, mask=i < n, other=0)
    if HOW == "softmax":
        x = tl.softmax(x)
    elif HOW == "scan":
        x = tl.cumsum(x)
    elif HOW == "transpose":
        x = x.reshape(32, 32).T.reshape(1024)
    elif HOW == "histogram":
        x = tl.histogram(x.to(tl.int32), 1024)
    elif HOW == "pipeline":
        for step in tl.range(0, n, num_stages=4):
            x += tl.load(x_ptr + step * 1024 + i)
    tl.store(out_ptr + i, x, mask=i < n)


def launches():
    """A function, its arguments, its options and a card."""
    half, single, byte = (torch.zeros(64, dtype=one, device="cuda") for one in (torch.half, torch.float, torch.int8))
    for arch, stages in ((75, 2), (80, 3), (89, 4), (90, 4), (100, 3), (120, 2)):
        yield matmul, (half, half, single, 512, 1, 64, 64), {"num_stages": stages}, arch
    yield matmul, (half[1:], half[1:], single, 512, 1, 64, 32), {}, 86
    yield matmul, (half, half, single, 512, 2, 64, 32), {}, 86
    yield matmul, (single, single, single, 512, 1, 32, 32), {"num_warps": 2}, 80
    yield matmul, (byte, byte, single, 512, 1, 128, 64), {"num_warps": 8}, 90
    for arch in (80, 90, 100):
        yield tiled_matmul, (half, half, single, 512, 64), {}, arch
    for arch, dim in ((86, 64), (90, 128)):
        yield attention, (half, half, half, half, 1024, dim), {"num_stages": 2}, arch
    for how in ("softmax", "scan", "transpose", "histogram", "pipeline"):
        yield row, (single, single, 1024, how), {}, 90


def whole_compile(function, arguments, options, arch):
    backend = triton.backends.Backend(import_module("triton.backends.nvidia.compiler").CUDABackend, None)
    with (
        mock.patch.dict(triton.backends.backends, {"nvidia": backend}, clear=True),
        mock.patch.object(triton.runtime.driver.active, "get_current_target", lambda: GPUTarget("cuda", arch, 32)),
    ):
        kernel = triton.jit(function).warmup(*arguments, grid=(1,), **options)
    assert kernel.asm["cubin"]
    return kernel.metadata.shared


def main():
    print("kernel        card    --fit    whole  first s  cached s")
    differences = 0
    for function, arguments, options, arch in launches():
        kernel, seconds = triton.jit(function).warmup(*arguments, grid=(1,), **options), []
        for _ in range(2):
            start = time.process_time()
            ours = needs_of(kernel.src, kernel.metadata, arch).shared_memory
            seconds.append(time.process_time() - start)
        theirs = whole_compile(function, arguments, options, arch)
        differences += ours != theirs
        print(f"{function.__name__:13} sm_{arch:<3} {ours:6} {theirs:8} {seconds[0]:8.3f} {seconds[1]:9.4f}")
    return differences


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        sys.exit(main())
