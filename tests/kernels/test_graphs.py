"""CUDA graphs: what a replay does, and what a capture forbids."""

import copy

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def scale(x_ptr, out_ptr, factor):
    i = tl.arange(0, 8)
    tl.store(out_ptr + i, tl.load(x_ptr + i) * factor)


def scaled(x, factor):
    out = torch.empty_like(x)
    scale[(1,)](x, out, factor)
    return out


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scaled(x, 3.0)

    @staticmethod
    def backward(ctx, gradient):
        return scaled(gradient.contiguous(), 3.0)


class Model(torch.nn.Sequential):
    def forward(self, x):
        return Triple.apply(super().forward(x))


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


@pytest.fixture
def x():
    yield torch.ones(8, device="cuda")
    torch.cuda.synchronize()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_replay_has_the_addresses_and_scalars_of_the_capture(mode, x, found):
    factor, number, total = 2.0, torch.tensor(1.0), torch.zeros(8, device="cuda")
    with mode():
        graph, y = captured(lambda: total.add_(scaled(x + number, factor)).reshape(2, 4).T.contiguous())
    assert not total.any() and y.is_cuda
    factor = 100.0
    number.fill_(100)
    for value, expected in ((1, 4), (2, 10)):
        x.fill_(value)
        graph.replay()
        assert y.eq(expected).all()
    assert found == []


def test_each_replay_draws_new_numbers_and_the_capture_none():
    torch.manual_seed(0)
    expected = [torch.rand(4, device="cuda").tolist() for _ in range(2)]
    torch.manual_seed(0)
    graph, y = captured(lambda: torch.rand(4, device="cuda"))
    assert [(graph.replay(), y.tolist())[1] for _ in range(2)] == expected


def test_an_operation_may_need_values_that_only_a_replay_makes(x):
    index = torch.full((2,), 99, device="cuda")
    graph, y = captured(lambda: (x.cumsum(0)[index], index // (index - 98)))
    index.fill_(3)
    graph.replay()
    assert [part.tolist() for part in y] == [[4, 4], [-1, -1]]


def test_pinned_copies_and_descriptors_are_replayed(x):
    @triton.jit
    def bump(tiles):
        tiles.store([0], tiles.load([0]) + 1)

    source, target = torch.zeros(8).pin_memory(), torch.zeros(8).pin_memory()

    def work():
        x.copy_(source, non_blocking=True)
        bump[(1,)](TensorDescriptor.from_tensor(x, [8]))
        target.copy_(x, non_blocking=True)

    graph, _ = captured(work)
    source.fill_(4)
    graph.replay()
    torch.cuda.synchronize()
    assert target.tolist() == [5] * 8


def test_a_pool_keeps_what_its_graphs_allocated(x, found):
    first, middle = captured(lambda: scaled(x, 2.0))
    second, y = captured(lambda middle=middle: scaled(middle, 2.0), pool=first.pool())
    del middle
    first.replay()
    second.replay()
    assert y.tolist() == [4] * 8 and found == []


@pytest.mark.parametrize("work", [lambda x: scaled(x, 2.0), lambda x: x * 2], ids=["kernel", "torch"])
@pytest.mark.parametrize("lose", [list.clear, lambda kept: kept[0].resize_(1 << 16)], ids=["freed", "resized"])
def test_a_replay_that_touches_a_freed_tensor(work, lose, found):
    kept = [torch.ones(8, device="cuda") + 1]
    graph, _ = captured(lambda: work(kept[0]))
    graph.replay()
    assert found == []
    lose(kept)
    graph.replay()
    assert [finding.kind for finding in found] == ["use-after-free"]
    assert any(note.startswith("its address was taken at") for note in found[0].notes)


def test_a_freed_result_that_only_a_kernel_was_given(x, found):
    kept = [x + 1]
    graph, _ = captured(lambda: scale[(1,)](kept[0], x, 2.0))
    kept.clear()
    graph.replay()
    assert [(finding.kind, finding.sites[0].argument) for finding in found] == [("use-after-free", "x_ptr")]


def test_a_whole_training_step(x, found):
    torch.manual_seed(0)
    model = Model(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).cuda()
    twin, batch = copy.deepcopy(model), torch.randn(4, 2, device="cuda")
    batch @ batch.T  # starts cuBLAS

    def step(model, optimizer):
        optimizer.zero_grad()
        (model(batch) * x.view(4, 2).cumsum(0)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    graph, _ = captured(lambda: step(model, torch.optim.SGD(model.parameters(), lr=0.1)))
    for _ in range(2):
        batch.normal_()
        graph.replay()
        step(twin, torch.optim.SGD(twin.parameters(), lr=0.1))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert found == []


def test_make_graphed_callables(found):
    model = Model(torch.nn.Linear(8, 8)).cuda()
    twin = copy.deepcopy(model)
    graphed = torch.cuda.make_graphed_callables(model, (torch.ones(8, device="cuda", requires_grad=True),))
    results = []
    for module in (graphed, twin):
        x = torch.arange(8.0, device="cuda").requires_grad_()
        y = module(x)
        y.square().sum().backward()
        results.append((y, x.grad, module[0].weight.grad))
    torch.testing.assert_close(*results)
    assert found == []


def _leave_unjoined(x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with side:
        x + 1


def _tune(x):
    triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=[])(scale)[(1,)](x, x, 1.0)


FORBIDDEN = {
    "item": (lambda x: x.sum().item(), "not permitted"),
    "print": (repr, "not permitted"),
    "mask": (lambda x: x[x > 0], "not permitted"),
    "synchronize": (lambda x: torch.cuda.synchronize(), "not permitted"),
    "query": (lambda x: torch.cuda.Stream().query(), "not permitted"),
    "event": (lambda x: torch.cuda.current_stream().record_event().synchronize(), "not permitted"),
    "blocking copy": (lambda x: x.copy_(torch.ones(8, pin_memory=True)), "not permitted"),
    "autotune": (_tune, "not permitted"),
    "download": (lambda x: x.cpu(), "unless the CPU tensor is pinned"),
    "upload": (lambda x: x.copy_(torch.ones(8), non_blocking=True), "unless the CPU tensor is pinned"),
    "tensor": (lambda x: torch.tensor([1], device="cuda"), "unless the CPU tensor is pinned"),
    "one element": (lambda x: x.__setitem__(0, 1.0), "unless the CPU tensor is pinned"),
    "list of indices": (lambda x: x[[0, 1]], "unless the CPU tensor is pinned"),
    "seed": (lambda x: torch.manual_seed(torch.initial_seed() ^ 1), "during stream capture"),
    "outside work": (lambda x: torch.cuda.current_stream().wait_stream(torch.cuda.Stream()), "uncaptured work"),
    "unjoined": (_leave_unjoined, "unjoined work"),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_what_a_capture_forbids(name, x):
    work, message = FORBIDDEN[name]
    with pytest.raises(RuntimeError) as caught:
        captured(lambda: work(x))
    assert message in f"{caught.value} {caught.value.__context__}"
    assert not torch.cuda.is_current_stream_capturing() and torch.cuda.current_stream() == torch.cuda.default_stream()


def test_what_a_capture_allows(x):
    def work():
        assert torch.cuda.is_current_stream_capturing() and torch.ones(2).sum().item() == 2
        x[:2] = 3.0
        x[x == 1] = 2.0
        return torch.nn.functional.one_hot(x.long(), 4).sum(0).to("cpu", non_blocking=True)

    graph, counts = captured(work)
    graph.replay()
    torch.cuda.synchronize()
    assert counts.tolist() == [0, 0, 6, 2]


def test_misuse_of_a_graph(x):
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    graph, _ = captured(lambda: x + 1)
    with pytest.raises(RuntimeError, match="already owns"), torch.cuda.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="during capturing"):
        captured(graph.replay)
