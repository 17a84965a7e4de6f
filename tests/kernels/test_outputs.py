"""Elements that a kernel leaves unwritten: which uses by torch are findings, and how the elements are named."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

pytestmark = pytest.mark.only("asan")


@triton.jit
def fill_rows(out_ptr, width, stride):
    lane = tl.arange(0, 8)
    tl.store(out_ptr + tl.program_id(0) * stride + lane, 1.0, mask=lane < width)


def written(rows=3, width=8, allocate=torch.empty, **options):
    """Four rows of eight, of which a kernel writes a corner."""
    out = allocate(4, 8, device="cuda", **options)
    fill_rows[(rows,)](out, width, 8)
    return out


def first(count):
    return torch.arange(count, device="cuda")


COMPUTE = {
    "sum": lambda out: out.sum(),
    "operator": lambda out: 2 * out,
    "in place": lambda out: out.mul_(2),
    "keyword": lambda out: torch.add(torch.ones(8, device="cuda"), other=out),
    "list": lambda out: torch._foreach_add([out], 1),
    "product": lambda out: F.linear(out, torch.ones(2, 8, device="cuda")),
    "comparison": lambda out: torch.allclose(out, out),
    "view": lambda out: out.t()[2:].max(),
    "on the host": lambda out: out.cpu().sum(),
    "moved and converted": lambda out: out.detach().cpu().to(torch.float64).sum(),
    "converted": lambda out: out.double().sum(),
    "transposed copy": lambda out: out.t().contiguous().sum(),
    "selected": lambda out: out[first(2) + 2].sum(),
    "joined": lambda out: torch.cat([torch.ones(3, device="cuda"), out.flatten()]).sum(),
    "assigned": lambda out: torch.zeros_like(out).copy_(out).sum(),
}
HARMLESS = {
    "written part": lambda out: out[:3].sum(),
    "written part of a copy": lambda out: out.t().contiguous().half()[:, :3].sum(),
    "selected": lambda out: out[first(3)].sum() + out.index_select(0, first(3)).sum(),
    "by a mask": lambda out: out[first(4) < 3].sum(),
    "where": lambda out: torch.where(first(4)[:, None] < 3, out, 0).sum(),
    "masked fill": lambda out: out.masked_fill(first(4)[:, None] == 3, 2.0).sum(),
    "finished by torch": lambda out: (out[3].zero_(), out.sum()),
    "finished by index": lambda out: (out.index_put_([first(1) + 3], out[0].clone()), out.sum()),
    "overwritten": lambda out: torch.add(torch.ones_like(out), 1, out=out).sum(),
    "shape only": lambda out: (torch.zeros_like(out) + out.new_ones(8), out.normal_()),
    "shown": lambda out: (repr(out), out.tolist(), out[3, 0].item()),
    "padded": lambda out: F.pad(out, (1, 1), value=5.0)[:3].sum(),
    "beta of zero": lambda out: torch.addmm(out, torch.ones_like(out), torch.eye(8, device="cuda"), beta=0),
}


@pytest.mark.parametrize("how", COMPUTE)
def test_computing_is_found(how, found):
    COMPUTE[how](written())
    assert {(finding.kind, finding.kernel, finding.sites[0].argument) for finding in found} == {
        ("unwritten-output", "fill_rows", "out_ptr")
    }
    assert f'"{how}"' in found[0].sites[0].stack[0].source
    assert found[0].notes[-1].endswith(" in written")  # where it was allocated, and not where it was copied


@pytest.mark.parametrize("how", HARMLESS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_copying_and_selecting_are_not(how, mode, found):
    with mode():
        HARMLESS[how](written())
    assert found == []


@pytest.mark.parametrize(
    ("rows", "width", "dtype", "elements"),
    [
        (3, 8, torch.float32, "[3, :]"),
        (4, 6, torch.float16, "[:, 6:8]"),
        (0, 8, torch.int64, "any element"),
        (3, 7, torch.float32, "some from [0, 7] to [3, 7]"),
    ],
)
def test_the_elements_are_named(rows, width, dtype, elements, found):
    written(rows, width, dtype=dtype).sum()
    (finding,) = found
    assert finding.notes[0].endswith(f"nothing wrote {elements}")


def test_only_what_a_kernel_was_given_and_left_counts(found):
    out = written()
    torch.empty(8).sum()
    written(rows=4).sum()
    fill_rows[(1,)](out[3], 8, 8)
    out.sum()
    assert found == []


def test_a_fill_with_nan_may_be_looked_for(found):
    out = written(allocate=lambda *size, **options: torch.empty(size, **options).fill_(torch.nan))
    assert out[3].isnan().all() and out.cpu().isfinite().sum() == 24 and out.nan_to_num().sum() == 24
    assert found == []
    assert out.sum().isnan()
    assert [finding.kind for finding in found] == ["unwritten-output"]


def test_what_a_stray_store_leaves_is_part_of_that_finding(found):
    for _ in range(2):  # a repeat is only counted
        out = torch.empty(4, 8, device="cuda")
        fill_rows[(4,)](out, 8, 16)
        out.sum()
    assert [finding.kind for finding in found] == ["out-of-bounds"]


class ShortGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return written()


@pytest.mark.parametrize(
    ("before", "is_computed_on"),
    [(torch.sin, True), (lambda x: x.sin().t().t(), True), (lambda x: F.pad(x[:3].sin(), (0, 0, 0, 1)), False)],
)
def test_a_gradient_that_torch_goes_on_with(before, is_computed_on, found):
    ShortGradient.apply(before(torch.ones(4, 8, device="cuda", requires_grad=True))).sum().backward()
    assert [finding.kind for finding in found] == ["unwritten-output"] * is_computed_on
