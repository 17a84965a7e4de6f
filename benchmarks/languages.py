"""TileLang's matmul and attention, timed beside the same tiles in Triton.

    triton-san asan python languages.py

Prints one JSON line a workload: the least CPU time of a launch in each language, in seconds, and their ratio.
"""

import json
import time

import tilelang
import tilelang.language as T
import torch
import triton
from workloads import attention_kernel, matmul_kernel

REPEATS = 7


def matmul(size=1000, rows=128, columns=64, depth=32):
    square = (size, size)

    @T.prim_func
    def product(A: T.Tensor(square, "float16"), B: T.Tensor(square, "float16"), C: T.Tensor(square, "float32")):
        with T.Kernel(T.ceildiv(size, rows), T.ceildiv(size, columns), threads=128) as (down, across):
            left, right = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((depth, columns), "float16")
            total = T.alloc_fragment((rows, columns), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(size, depth), num_stages=2):
                T.copy(A[down * rows, step * depth], left)
                T.copy(B[step * depth, across * columns], right)
                T.gemm(left, right, total)
            T.copy(total, C[down * rows, across * columns])

    a, b = (torch.randn(square, device="cuda").half() for _ in range(2))
    kernel, grid = tilelang.compile(product), (triton.cdiv(size, rows), triton.cdiv(size, columns))
    return (
        lambda out: kernel(a, b, out),
        lambda out: matmul_kernel[grid](a, b, out, size, size, size, rows, columns, depth),
        square,
    )


def attention(heads=8, tokens=1024, width=64, block=64):
    shape, scale, half = (heads, tokens, width), width**-0.5, "float16"

    @T.prim_func
    def attend(Q: T.Tensor(shape, half), K: T.Tensor(shape, half), V: T.Tensor(shape, half), Out: T.Tensor(shape)):
        with T.Kernel(tokens // block, heads, threads=128) as (row, head):
            q, k, v = (T.alloc_shared((block, width), half) for _ in range(3))
            scores, weights = T.alloc_fragment((block, block), "float32"), T.alloc_fragment((block, block), half)
            out = T.alloc_fragment((block, width), "float32")
            top, decay, added, total = (T.alloc_fragment((block,), "float32") for _ in range(4))
            T.copy(Q[head, row * block : (row + 1) * block, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(row + 1, num_stages=1):
                T.copy(K[head, step * block : (step + 1) * block, :], k)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.if_then_else(row * block + i >= step * block + j, 0, -T.infinity("float32"))
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(top, decay)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.exp((scores[i, j] - top[i]) * scale)
                T.reduce_sum(scores, added, dim=1)
                for i in T.Parallel(block):
                    decay[i] = T.exp((decay[i] - top[i]) * scale)
                    total[i] = total[i] * decay[i] + added[i]
                for i, j in T.Parallel(block, width):
                    out[i, j] *= decay[i]
                T.copy(scores, weights)
                T.copy(V[head, step * block : (step + 1) * block, :], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(block, width):
                Out[head, row * block + i, j] = out[i, j] / total[i]

    q, k, v = (torch.randn(shape, device="cuda").half() for _ in range(3))
    kernel = tilelang.compile(attend)
    return (
        lambda out: kernel(q, k, v, out),
        lambda out: attention_kernel[(tokens // block, heads)](q, k, v, out, tokens, scale, width, block),
        shape,
    )


def seconds(launch, out):
    start = time.process_time()
    launch(out)
    return time.process_time() - start


if __name__ == "__main__":
    for workload in (matmul, attention):
        *launches, shape = workload()
        outs = [torch.zeros(shape, device="cuda") for _ in launches]
        ours, theirs = map(min, zip(*(list(map(seconds, launches, outs)) for _ in range(REPEATS)), strict=True))
        torch.testing.assert_close(*outs, atol=1e-2, rtol=1e-2)
        print(json.dumps({"name": workload.__name__, "tilelang": ours, "triton": theirs, "ratio": ours / theirs}))
