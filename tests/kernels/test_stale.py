"""What autotuning's trials leave behind, and writes over the tensors that autograd has saved."""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.only("asan")


@triton.jit
def update(x_ptr, out_ptr, HOW: tl.constexpr, BLOCK: tl.constexpr = 8):
    lane = tl.arange(0, 8)
    x = tl.load(x_ptr + lane)
    if HOW == "accumulates":
        tl.atomic_add(out_ptr + lane, x)
    elif HOW == "clamps":
        tl.store(out_ptr + lane, tl.maximum(x, 0.0))
    elif HOW == "has scratch":
        tl.store(x_ptr + lane, lane * 1.0)
        tl.store(out_ptr + lane, tl.load(x_ptr + lane) + 1)
    elif HOW == "takes":
        tl.store(out_ptr + lane, x)
        tl.store(x_ptr + lane, 0.0)
    else:
        tl.store(out_ptr + lane, x + 1)


def zero(arguments, reset_only=False):
    arguments["out_ptr"].data.zero_()


def zero_by_kernel(arguments):
    clear[(1,)](arguments["out_ptr"])


@triton.jit
def clear(out_ptr):
    tl.store(out_ptr + tl.arange(0, 8), 0.0)


def tuned(hook=None, **options):
    return triton.autotune([triton.Config({"BLOCK": block}, pre_hook=hook) for block in (8, 16)], [], **options)(update)


@pytest.mark.parametrize(
    ("how", "is_in_place", "options", "expected"),
    [
        ("accumulates", False, {}, ("out_ptr", "reset_to_zero")),
        ("accumulates", False, {"restore_value": ["x_ptr"]}, ("out_ptr", "reset_to_zero")),
        (
            "accumulates",
            False,
            {"pre_hook": lambda args, reset_only=False: reset_only or zero(args)},
            ("out_ptr", "reset_to_zero"),
        ),
        ("accumulates", False, {"reset_to_zero": ["out_ptr"]}, None),
        ("accumulates", False, {"restore_value": ["out_ptr"]}, None),
        ("accumulates", False, {"pre_hook": zero}, None),
        ("accumulates", False, {"post_hook": lambda args, exception: zero(args)}, None),
        ("accumulates", False, {"hook": zero}, None),
        ("accumulates", False, {"hook": zero_by_kernel}, None),
        ("adds one", False, {}, None),
        ("adds one", True, {}, ("out_ptr", "restore_value")),
        ("clamps", True, {}, None),
        ("has scratch", False, {}, None),
        ("takes", False, {}, ("x_ptr", "restore_value")),
    ],
)
def test_residue(how, is_in_place, options, expected, found):
    def run(kernel):
        x = torch.arange(8.0) - 3
        out = x if is_in_place else torch.zeros(8)
        kernel[(1,)](x, out, how)
        return x.tolist(), out.tolist()

    assert run(tuned(**options)) == run(update)
    assert [(finding.kind, finding.sites[0].argument) for finding in found] == [
        ("autotune-residue", name) for name in (expected or ())[:1]
    ]
    assert not expected or f'{expected[1]}=["{expected[0]}"]' in found[0].help


def test_a_single_config_has_no_trials_and_configs_that_differ_only_in_warps_do(found):
    triton.autotune([triton.Config({})], [])(update)[(1,)](torch.ones(8), torch.zeros(8), "accumulates")
    assert found == []
    by_warps = triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], [])(update)
    by_warps[(1,)](torch.ones(8), torch.zeros(8), "accumulates")
    assert "tl.atomic_add" in found[0].sites[0].stack[0].source


def add_one(tensor):
    update[(1,)](tensor, tensor, "adds one")


class Double(torch.autograd.Function):
    """Saves its input and its output. `when` says which of its passes writes which."""

    @staticmethod
    def forward(ctx, x, when=None):
        out, ctx.when = x * 2, when
        ctx.save_for_backward(x, out)
        if when == "own output":
            add_one(out)
        return out

    @staticmethod
    def backward(ctx, gradient):
        x, _ = ctx.saved_tensors
        if ctx.when == "input, in backward":
            add_one(x)
        return 2 * gradient, None


def after(result, write):
    write(result)
    return result


def exp_with_a_copy(x):
    """Like checkpointing's, its hook can unpack only once."""
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.clone()], list.pop):
        return x.exp()


PROGRAMS = {
    "a result": (lambda x: after(x.exp(), add_one), "ExpBackward0 uses its saved `result`"),
    "an input": (lambda x: after((y := x * 2).sin(), lambda _: add_one(y)), "SinBackward0 uses its saved `self`"),
    "a custom node's": (lambda x: after(Double.apply(x), add_one), "DoubleBackward uses its saved_tensors[1]"),
    "in backward": (lambda x: Double.apply(x.exp(), "input, in backward"), "ExpBackward0 uses its saved `result`"),
    "a buffer that nobody needs": (lambda x: Double.apply(x + 1, "input, in backward"), None),
    "its own, in forward": (lambda x: Double.apply(x, "own output"), None),
    "before it is saved": (lambda x: after(x + 1, add_one).sin(), None),
    "not saved": (lambda x: after(x + 1, add_one), None),
    "the same values": (lambda x: after(x.exp(), lambda y: update[(1,)](y, y, "clamps")), None),
    "another part": (lambda x: after((y := x * 2)[:8].sin(), lambda _: add_one(y[8:])), None),
    "another branch": (lambda x: (after(x.exp(), add_one), x + 1)[1], None),
    "packed by a hook": (lambda x: after(exp_with_a_copy(x), add_one), None),
}


@pytest.mark.parametrize("how", PROGRAMS)
def test_saved_tensors(how, found):
    program, use = PROGRAMS[how]
    program(torch.ones(16, requires_grad=True)).sum().backward()
    assert [(finding.kind, finding.sites[1].label) for finding in found] == [
        ("saved-tensor-write", f"then {use}")
    ] * bool(use)
    assert not use or "tl.store(out_ptr + lane, x + 1)" in found[0].sites[0].stack[0].source


def test_a_second_backward_pass_needs_the_buffer_again(found):
    loss = Double.apply(torch.ones(8, requires_grad=True) + 1, "input, in backward").sum()
    loss.backward(retain_graph=True)
    assert found == []
    loss.backward()
    assert [finding.kind for finding in found] == ["saved-tensor-write"]


def test_a_write_that_autograd_is_told_of_is_autograds_to_refuse(found):
    y = torch.ones(8, requires_grad=True).exp()
    add_one(y)
    torch.autograd.graph.increment_version(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    assert found == []
