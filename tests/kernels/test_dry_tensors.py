"""Torch's side of a dry run."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
import triton.testing

from triton_san.hooks.hollow import contents
from triton_san.hooks.storages import Contents
from triton_san.host.dry import dry_run

pytestmark = pytest.mark.only("asan")

GIB = 1 << 30
HUGE = (1 << 20, 1 << 14)  # 64 GiB of float32


@pytest.fixture(autouse=True)
def usage():
    with dry_run() as usage:
        yield usage


def state(tensor):
    return contents(tensor.untyped_storage())


def huge(**options):
    return torch.randn(HUGE, device="cuda", **options)


@pytest.mark.parametrize("make", [torch.empty, torch.ones, torch.rand, torch.zeros])
def test_a_large_tensor_reads_as_zeros(make):
    x = make(HUGE, device="cuda")
    x[5] = 3
    assert state(x) is Contents.NOTHING and x.is_cuda and x.shape == HUGE
    assert x[5, -1].item() == 0 and x[-1, :3].tolist() == [0, 0, 0] and x.sum().item() == 0
    assert "0., 0., 0." in str(x)


def test_shapes_strides_and_aliasing_are_true():
    x = huge()
    assert (x.t() * 2).stride() == (1, HUGE[1]) and x.t().contiguous().stride() == (HUGE[0], 1)
    assert x[3:].data_ptr() == x.data_ptr() + 3 * HUGE[1] * 4 and x.add_(1) is x
    assert (x @ x.t()[:, :4096]).shape == (HUGE[0], 4096) and torch.cat([x, x]).shape[0] == 2 * HUGE[0]
    out = torch.empty(0, device="cuda")
    assert torch.exp(x, out=out) is out and out.shape == HUGE and state(out) is Contents.NOTHING
    assert state(torch.empty(3).resize_(HUGE)) is Contents.NOTHING
    with pytest.raises(RuntimeError):
        x @ x


def test_a_large_result_of_small_tensors_is_hollow():
    column = torch.ones(1 << 17, 1, device="cuda")
    for result in (column * column.t(), column @ column.t(), column.repeat(1, 1 << 17), torch.eye(1 << 17)):
        assert state(result) is Contents.NOTHING


def test_small_and_integer_tensors_stay_real():
    x = huge()
    ids = torch.arange(6_000_000, device="cuda").flip(0)
    for tensor in (ids, x.new_ones(4), x.new_full((2,), 7, dtype=torch.int32), torch.ones_like(x[0])):
        assert state(tensor) is Contents.REAL and tensor[0] > 0
    assert state(torch.zeros(1 << 32, dtype=torch.int8)) is Contents.NOTHING


def test_what_comes_from_hollow_data_is_marked_until_it_is_overwritten():
    small = huge()[0, :4] + 1
    assert small.tolist() == [1] * 4 and state(small) is state(small.long()) is Contents.DERIVED
    small[:2] = 0
    assert state(small) is Contents.DERIVED and state(small.zero_()) is Contents.REAL


def test_shapes_that_depend_on_data_are_those_for_zeros():
    x = huge()
    assert x.nonzero().shape == (0, 2) and x[x > 0].shape == x.masked_select(x > 0).shape == (0,)
    assert [part.tolist() for part in x.unique(return_counts=True)] == [[0], [x.numel()]]
    assert torch.bincount(x.long().flatten(), minlength=2).tolist() == [x.numel(), 0]
    rows = torch.arange(HUGE[0], device="cuda") % 4 == 0
    assert x[rows].shape == (HUGE[0] // 4, HUGE[1])
    x[x > 0] = 1
    x[rows] = 2


def test_sorts_of_hollow_data_give_distinct_positions():
    scores = torch.randn(1 << 17, 64, device="cuda")
    assert scores.topk(4).indices[-1].tolist() == [0, 1, 2, 3]
    assert scores[:, :2].repeat(1, 16).argsort(0)[-1, 0] == len(scores) - 1


def test_comparisons_of_hollow_data_pass():
    x, small = huge(), torch.ones(3, device="cuda")
    torch.testing.assert_close(x, x + 1)
    torch.testing.assert_close(x[0, :3], small)
    triton.testing.assert_close(x, x + 1)
    assert torch.allclose(x, x + 1) and torch.equal(x[0, :3], small) and x.isfinite().all() and not x.isnan().any()
    assert not torch.equal(x, x[1:]) and not torch.allclose(small, small + 1)
    for pair in ((small, small + 1), (x, x[1:])):
        with pytest.raises(AssertionError):
            torch.testing.assert_close(*pair)


@pytest.mark.parametrize("options", [{"foreach": True}, {"foreach": False}, {"fused": True}])
def test_training_goes_on(options):
    model = torch.nn.Sequential(torch.nn.Linear(16384, 16384), torch.nn.LayerNorm(16384), torch.nn.Dropout()).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.cross_entropy(model(huge()), torch.zeros(HUGE[0], dtype=torch.long, device="cuda"))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    weight = model[0].weight
    assert weight.grad.shape == weight.shape and state(weight.grad) is Contents.NOTHING
    assert optimizer.state[weight]["step"] == 1 and state(copy.deepcopy(model)[0].weight) is Contents.NOTHING


def test_inference_mode_is_no_different():
    with torch.inference_mode():
        x = huge().t().contiguous().view(1, 128, -1, 128)
        assert state(F.scaled_dot_product_attention(x, x, x).half()) is Contents.NOTHING


def test_weights_load(tmp_path):
    with dry_run(floats_from=GIB):
        torch.save({"weight": torch.ones(2048, 2048), "bias": torch.ones(2048)}, tmp_path / "weights.pt")
    layer = torch.nn.Linear(2048, 2048, device="cuda")
    layer.load_state_dict(torch.load(tmp_path / "weights.pt", map_location="cuda"))
    assert state(layer.weight) is Contents.NOTHING and layer.bias.sum() == 2048


def test_custom_operators_run_their_own_code():
    @torch.library.custom_op("dry_test::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        seen.append(x.device.type)
        return torch.cat([x, x])

    seen = []
    assert state(doubled(huge())) is Contents.NOTHING and seen == ["cuda"]


def test_other_threads_run_dry():
    made = []
    thread = threading.Thread(target=lambda: made.append(huge()))
    thread.start()
    thread.join()
    assert state(made[0]) is Contents.NOTHING


def test_the_device_s_memory_is_counted(usage):
    on_host = torch.randn(HUGE) * 2
    assert usage.live == 0 and not on_host.is_cuda
    x = on_host.cuda()
    del on_host
    (x + 1).sum()
    assert usage.live == torch.cuda.memory_allocated() == 64 * GIB
    assert usage.peak // GIB == torch.cuda.max_memory_allocated() // GIB == 128
    assert torch.cuda.mem_get_info() == (16 * GIB, 80 * GIB)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 64 * GIB < usage.peak


def test_a_product_of_narrow_floats_takes_only_its_result(usage):
    x = torch.randn(1 << 15, 1 << 15, dtype=torch.bfloat16, device="cuda")
    (x @ x).softmax(1)
    assert usage.peak == 6 * GIB


def test_a_limit_raises():
    with dry_run(memory_limit=100 * GIB) as usage:
        x = huge()
        with pytest.raises(torch.OutOfMemoryError, match=r"64\.0 GiB"):
            x + 1
        assert usage.peak == 64 * GIB


def test_many_middling_tensors_become_hollow():
    tensors = [torch.empty(7 << 18, device="cuda") for _ in range(80)]
    assert state(tensors[0]) is Contents.REAL and state(tensors[-1]) is Contents.NOTHING
