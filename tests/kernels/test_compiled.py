"""torch.compile on the CUDA stand-in. Each graph takes a second or more, so a test asks several things of one."""

import inspect
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from triton_san.launch import events
from triton_san.report.recorder import recorder

asan, tsan = pytest.mark.only("asan"), pytest.mark.only("tsan")


@pytest.fixture(scope="module", autouse=True)
def cold_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """What was not checked. A test must take out what it expects."""
    reasons = []
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    torch.manual_seed(0)
    torch.compiler.reset()
    yield reasons
    assert reasons == []


@pytest.fixture
def launched():
    names = []

    def watch(launch, proceed):
        names.append(launch.executable.description.name)
        proceed(launch)

    events.interpose(events.LaunchStage.TRIALS, watch)
    yield names
    events.withdraw(watch)


def randn(*shape, **options):
    return torch.randn(shape, device="cuda", **options)


def users_frames(finding):
    return [frame for frame in finding.sites[0].stack if frame.file == __file__]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve, self.norm = torch.nn.Conv1d(4, 8, 3, padding=1), torch.nn.LayerNorm(8)

    def forward(self, x):
        assert x.is_cuda
        hidden = self.norm(self.convolve(x).mT + torch.arange(8, device=x.device))[:, None]
        scores = F.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True).flatten(0, 2)
        return F.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long, device="cuda"))


@tsan
def test_module_trains_with_dynamic_shapes(found, launched):
    block = Block().cuda()
    block.compile(fullgraph=True, dynamic=True)
    for x in randn(2, 4, 5), randn(3, 4, 19):
        losses = block(x), block.forward(x)
        torch.testing.assert_close(*losses)
        gradients = [torch.autograd.grad(loss, list(block.parameters())) for loss in losses]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert any("layer_norm_backward" in name for name in launched) and not found


@tsan
def test_graph_breaks_and_host_values(found, launched):
    def step(x, scale):
        y = x.sin() * scale + torch.tensor(2.0, device="cuda") + torch.ones(2).cuda()
        torch._dynamo.graph_break()
        return y.cos(), y.cpu() + 1

    compiled, x = torch.compile(step, mode="reduce-overhead"), randn(2)
    for scale in (0.5, 1.5):
        results = compiled(x, scale)
        torch.testing.assert_close(results, step(x, scale))
        assert [result.is_cuda for result in results] == [True, False]
    assert len(launched) >= 4 and not found


@asan
def test_host_tensors_need_no_kernel_and_have_a_graph_of_their_own(launched):
    negate = torch.compile(lambda x: -x)
    assert not negate(torch.ones(3)).is_cuda and not launched
    assert negate(torch.ones(3, device="cuda")).is_cuda and launched


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Embedding(9, 4), torch.nn.Embedding(5, 4)

    def forward(self, ids):
        wide = self.first(ids)
        narrow = self.second(ids)
        return wide + narrow


@asan
def test_finding_names_its_own_line_of_a_fused_kernel(found):
    from torch._inductor.utils import fresh_cache

    with fresh_cache(), torch.no_grad():
        torch.compile(Lookup().cuda())(torch.arange(6, device="cuda"))
    (finding,) = found
    generated = finding.sites[0].stack[0]
    assert finding.kind == "assertion" and "tl.device_assert" in generated.source
    assert Path(generated.file).read_text().splitlines()[generated.line - 1] == generated.source
    assert [frame.source.strip() for frame in users_frames(finding)] == ["narrow = self.second(ids)"]
    assert finding.launched_at.file == __file__


@asan
def test_cached_graph_is_not_compiled_again_nor_shared_with_other_lines(found):
    from torch._dynamo.utils import counters

    first = lambda table, ids: table[ids]  # noqa: E731
    second = lambda table, ids: table[ids]  # noqa: E731
    misses = []
    for function in first, first, second:
        torch.compiler.reset()
        counters.clear()
        found.clear()
        torch.compile(function)(randn(3), torch.tensor([3, 0], device="cuda"))
        misses.append(counters["inductor"]["fxgraph_cache_miss"])
        assert [users_frames(finding)[0].line for finding in found] == [function.__code__.co_firstlineno]
    assert misses == [1, 0, 1]


@tsan
@pytest.mark.triton_san(expect="lane-conflict")
def test_kernel_that_serves_two_lines_is_reported_for_each(monkeypatch):
    """With no observer, as a repeated fault is then only counted."""

    @torch.compile
    def scatter_twice(x, y, first, second, values):
        x[first] = values
        y[second] = x[:2] @ torch.eye(2, device="cuda")

    monkeypatch.setattr(recorder, "observers", [])
    written, write = [], recorder._write
    monkeypatch.setattr(recorder, "_write", lambda finding, *rest: (written.append(finding), write(finding, *rest)))
    scatter_twice(randn(4), randn(4), *(torch.tensor([1, 1], device="cuda") for _ in range(2)), randn(2))
    assert {finding.sites[0].argument for finding in written} == {"x", "y"}


@tsan
def test_duplicate_indices_are_a_fault_only_with_different_values(found):
    @torch.compile
    def scatter(x, y, index, values):
        x[index] = 1.0
        y[index] = values

    scatter(randn(4), randn(4), torch.tensor([1, 1], device="cuda"), randn(2))
    (finding,) = found
    assert (finding.kind, finding.sites[0].argument) == ("lane-conflict", "y")
    assert users_frames(finding)[0].source.strip() == "y[index] = values"


@triton.jit
def load_block(pointer, BLOCK: tl.constexpr):
    return tl.load(pointer + tl.arange(0, BLOCK))


@triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=[])
@triton.jit
def accumulate(x_ptr, total_ptr, BLOCK: tl.constexpr):
    tl.store(total_ptr, tl.load(total_ptr) + tl.sum(load_block(x_ptr, BLOCK)))


@torch.library.triton_op("triton_san_test::accumulate", mutates_args={"total"})
def accumulate_op(x: torch.Tensor, total: torch.Tensor) -> None:
    torch.library.wrap_triton(accumulate)[(1,)](x, total)


@asan
def test_own_kernel_is_reported_in_its_file_and_each_config_runs_once(found, launched):
    total = torch.zeros(1, device="cuda")
    torch.compile(lambda x: accumulate_op(x + 1, total), fullgraph=True)(torch.zeros(4, device="cuda"))
    assert total.item() == 4 and launched.count("accumulate") == 2
    (finding,) = found
    assert (finding.kind, finding.sites[0].argument) == ("out-of-bounds", "x_ptr") and "BLOCK=8" in finding.config
    assert [frame.function for frame in users_frames(finding)] == ["load_block", "accumulate"]
    assert finding.sites[0].stack[0].line == inspect.getsourcelines(load_block.fn)[1] + 2


@triton.jit
def fill_half(out_ptr):
    tl.store(out_ptr + tl.arange(0, 2), 1.0)


@asan
def test_unwritten_values_may_be_copied_but_not_computed_on(found):
    @torch.compile(fullgraph=True)
    def partly_written(x):
        copied, summed = torch.empty(9, device="cuda"), torch.empty(4, device="cuda")
        copied[:4] = x
        fill_half[(1,)](summed)
        return copied, summed.sum()

    partly_written(randn(4))
    assert {(finding.kind, users_frames(finding)[0].source.strip()) for finding in found} == {
        ("uninitialized-value", "return copied, summed.sum()")
    }


@asan
def test_dry_run_trains_on_tensors_that_take_no_memory(found, launched):
    from triton_san.host.dry import dry_run

    with dry_run():
        x, w = randn(1 << 11, 1 << 10), randn(1 << 10, 1 << 14, requires_grad=True)
        torch.compile(lambda: (x @ w).softmax(-1))().sum().backward()
    assert w.grad.shape == w.shape and any("softmax_backward" in name for name in launched) and not found


@tsan
def test_max_autotune_runs_each_template_config_once(found, launched):
    x, w = randn(9, 16), randn(16, 17)
    torch.testing.assert_close(torch.compile(lambda: (x @ w).relu(), mode="max-autotune")(), (x @ w).relu())
    assert launched.count("triton_mm") > 1 and launched[-1].startswith("triton_tem_fused_mm_relu") and not found


@asan
def test_score_mod_is_named_in_both_passes(found):
    q, k, v = (randn(1, 1, 128, 16, requires_grad=True) for _ in range(3))
    bias = randn(100)

    def biased(score, batch, head, row, column):
        distance = (row - column).abs()
        return score * bias[distance]

    torch.compile(flex_attention)(q, k, v, biased).sum().backward()
    assert len({finding.kernel for finding in found}) == 2
    for finding in found:
        assert (finding.kind, finding.sites[0].argument) == ("out-of-bounds", "bias")
        assert users_frames(finding)[0].source.strip() == "return score * bias[distance]"


@asan
def test_decoding_with_grouped_heads_and_a_block_mask(found):
    q, k, v = randn(1, 4, 2, 16), randn(1, 2, 200, 16), randn(1, 2, 200, 16)
    documents = torch.arange(200, device="cuda") // 90

    def in_last_document(batch, head, row, column):
        return documents[column] == 2

    mask = create_block_mask(in_last_document, None, None, 2, 200)
    attend = torch.compile(flex_attention)
    wanted = F.scaled_dot_product_attention(q, k[:, :, 180:], v[:, :, 180:], enable_gqa=True)
    torch.testing.assert_close(attend(q, k, v, block_mask=mask, enable_gqa=True), wanted, atol=1e-2, rtol=1e-2)
    assert not found

    documents = documents[:190].clone()
    attend(q, k, v, block_mask=mask, enable_gqa=True)
    assert {(finding.sites[0].argument, users_frames(finding)[0].function) for finding in found} == {
        ("documents", "in_last_document")
    }


@tsan
def test_what_cannot_be_compiled_runs_eagerly_and_says_why(unchecked):
    def broken_backend(graph, inputs):
        raise ValueError("no backend")

    x = torch.ones(2, device="cuda")
    compiled = torch.compile(lambda x: x + 1, fullgraph=True, backend=broken_backend)
    assert compiled(x).tolist() == compiled(x).tolist() == [2, 2]
    assert "in <lambda> eagerly: ValueError: no backend" in unchecked.pop()
    unchecked.clear()
    assert torch.compile(lambda x: x + 2, options={"cpp_wrapper": True})(x).tolist() == [3, 3]
    assert "its C++ wrapper would call the CUDA driver" in unchecked.pop()


@tsan
def test_backward_that_cannot_be_compiled_runs_eagerly(unchecked):
    def refuse_backward(graph):
        if any("tangents" in node.name for node in graph.nodes):
            raise ValueError("no backward")

    x = randn(3, requires_grad=True)
    torch.compile(torch.sin, options={"post_grad_custom_pre_pass": refuse_backward})(x).sum().backward()
    torch.testing.assert_close(x.grad, x.detach().cos())
    assert unchecked.pop().endswith("eagerly: ValueError: no backward")


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize("get_stream", ["current_stream", "Stream"])  # with a second one, tsan watches each operator
def test_flex_attention_that_is_not_compiled_takes_a_python_number_in_where(get_stream):
    def causal(score, batch, head, query, key):
        return torch.where(query >= key, score, float("-inf"))

    with torch.cuda.stream(getattr(torch.cuda, get_stream)()):
        q = torch.randn(1, 1, 32, 16, device="cuda", requires_grad=True)
        outputs = flex_attention(q, q, q, causal), F.scaled_dot_product_attention(q, q, q, is_causal=True)
        torch.testing.assert_close(*(torch.autograd.grad(out.sum(), q) for out in outputs), atol=1e-4, rtol=1e-4)


@triton.jit
def bump(x_ptr, stride, WIDTH: tl.constexpr):
    at = x_ptr + tl.program_id(0) * stride + tl.arange(0, WIDTH)
    tl.store(at, tl.load(at) + 1)


@asan
def test_a_fault_in_a_copy_that_inductor_added_is_not_the_users(found):
    @torch.compile(dynamic=False)
    def step(x):
        old = x * 2
        bump[(4,)](x, x.stride(0), 8)
        return old + x

    for width in (32, 40):
        step(x := torch.ones(4, width, device="cuda")[:, :16])
        assert not [finding for finding in found if finding.kind == "outside-view"]
        x.untyped_storage().resize_(4 * 3 * width)
        step(x)
    (copy,) = [finding for finding in found if "that Inductor added, and not in your code" in finding.message]
    assert copy.kind == "out-of-bounds" and copy.sites[0].stack[1].source.strip().startswith("bump[")


@pytest.mark.only("asan")
def test_reduce_overhead_overwrites_earlier_outputs():
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    first = double(torch.ones(8, device="cuda"))
    kept = first.clone()
    second = double(torch.full((8,), 3.0, device="cuda"))
    assert kept.tolist() == [2] * 8 and first.tolist() == second.tolist() == [6] * 8
