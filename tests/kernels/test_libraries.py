"""Ops of two published kernel libraries, unedited, forward and backward against torch."""

import pytest
import torch
from fla import modules as fla_modules
from fla import ops as fla_ops
from liger_kernel import ops as liger
from torch.nn import functional

LABELS = [3, 0, -100, 40, 7]


def labels():
    return torch.tensor(LABELS, device="cuda")


def gated_recurrence(x, gate):
    states = [torch.zeros_like(x[:, 0])]
    for step in range(x.shape[1]):
        states.append(gate[:, step].exp() * states[-1] + x[:, step])
    return torch.stack(states[1:], 1)


def causal_linear_attention(q, k, v):
    return torch.einsum("bhts,bshv->bthv", torch.einsum("bthk,bshk->bhts", q, k).tril() * 0.25, v)


# The library's op, torch's, and the shapes of their inputs.
OPS = {
    "liger-rms_norm": (
        lambda x, weight: liger.LigerRMSNormFunction.apply(x, weight, 1e-6),
        lambda x, weight: functional.rms_norm(x, (41,), weight, 1e-6),
        [(5, 41), (41,)],
    ),
    "liger-layer_norm": (
        lambda x, weight, bias: liger.LigerLayerNormFunction.apply(x, weight, bias, 1e-6),
        lambda x, weight, bias: functional.layer_norm(x, (41,), weight, bias, 1e-6),
        [(5, 41), (41,), (41,)],
    ),
    "liger-swiglu": (liger.LigerSiLUMulFunction.apply, lambda a, b: functional.silu(a) * b, [(2, 3, 41)] * 2),
    "liger-cross_entropy": (
        lambda logits: liger.LigerCrossEntropyFunction.apply(logits, labels(), None)[0],
        lambda logits: functional.cross_entropy(logits, labels()),
        [(len(LABELS), 41)],
    ),
    "fla-l2norm": (
        lambda x: fla_modules.L2Norm()(x),
        lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt(),
        [(5, 41)],
    ),
    "fla-hgrn": (
        lambda x, gate: fla_ops.fused_recurrent_hgrn(x, functional.logsigmoid(gate))[0],
        lambda x, gate: gated_recurrence(x, functional.logsigmoid(gate)),
        [(2, 7, 41)] * 2,
    ),
    "fla-linear_attention": (
        lambda q, k, v: fla_ops.chunk_linear_attn(q, k, v, scale=0.25, normalize=False)[0],
        causal_linear_attention,
        [(1, 70, 2, 16)] * 3,
    ),
}


def value_and_gradients(op, shapes):
    """Some of these ops overwrite their inputs and the gradient that they are given, so each gets its own."""
    generator = torch.Generator("cuda").manual_seed(0)
    inputs = [torch.randn(shape, device="cuda", generator=generator, requires_grad=True) for shape in shapes]
    output = op(*(tensor.clone() for tensor in inputs))
    output.backward(torch.randn(output.shape, device="cuda", generator=generator))
    return [output, *(tensor.grad for tensor in inputs)]


@pytest.mark.parametrize("name", OPS)
def test_op_matches_torch_without_an_error(name, found):
    op, reference, shapes = OPS[name]
    ours, theirs = value_and_gradients(op, shapes), value_and_gradients(reference, shapes)
    tolerance = 5e-2 if "attention" in name else 1e-4  # its products are in TF32
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    assert [finding.message for finding in found if finding.severity == "error"] == []
