"""A causal attention in which no token sees itself past the first block. The failing assert explains itself.

triton-san asan python examples/wrong_result.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + rows[:, None] * D + dims)
    total = tl.zeros((BLOCK,), tl.float32)
    acc = tl.zeros((BLOCK, D), tl.float32)
    for block in range(tl.program_id(0) + 1):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        k = tl.load(k_ptr + columns[:, None] * D + dims)
        v = tl.load(v_ptr + columns[:, None] * D + dims)
        causal = rows[:, None] >= columns[None, :] + block
        p = tl.where(causal, tl.exp(tl.dot(q, tl.trans(k)) * D**-0.5), 0.0)
        total += tl.sum(p, 1)
        acc += tl.dot(p.to(v.dtype), v)
    tl.store(out_ptr + rows[:, None] * D + dims, acc / total[:, None])


torch.manual_seed(0)
q, k, v, out = torch.randn(4, 32, 16, device="cuda", dtype=torch.float16)
attention[(2,)](q, k, v, out, D=16, BLOCK=16)
expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]
torch.testing.assert_close(out, expected, atol=1e-2, rtol=1e-2)
