"""Autotuned kernels: every config is checked once, and the tensors end as one launch would leave them."""

import threading
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import triton_san
from triton_san import settings

pytestmark = pytest.mark.usefixtures("found")  # most of these update a tensor that a GPU would not restore


def increment(x_ptr, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 2)
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n + (BLOCK == 64)
    tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, mask) + 1, mask)


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def tuned(configs, function=increment, **options):
    def never(*_, **__):
        raise AssertionError("nothing may be timed")

    return triton.autotune(configs, key=[], do_bench=never, **options)(triton.jit(function))


def launch(kernel, x):
    """The block size of each launch."""
    seen = []
    kernel[lambda meta: seen.append(meta["BLOCK"]) or (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x))
    return seen


@pytest.fixture
def compiled(monkeypatch):
    """The warps of each kernel that is compiled, or fetched from the cache."""
    warps = []
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda metadata, **_: warps.append(metadata["num_warps"]))
    return warps


def test_each_config_runs_once_and_an_update_in_place_happens_once(found):
    kernel, x = tuned(blocks(8, 16, 32), cache_results=True), torch.zeros(40)
    assert launch(kernel, x) == [16, 32, 8]
    assert x.tolist() == [1] * 40 and kernel.best_config is kernel.configs[0]
    assert launch(kernel, x) == [8]
    assert launch(tuned(blocks(8, 16, 32), cache_results=True), x) == [16, 32, 8]
    assert x.tolist() == [3] * 40
    assert [one.kind for one in found] == ["autotune-residue"] * (triton_san.active_tool() == "asan")


@pytest.mark.only("asan")
@pytest.mark.parametrize("sizes", [(8, 64), (64, 8)])
def test_finding_names_its_config(found, sizes):
    launch(tuned(blocks(*sizes), restore_value=["x_ptr"]), torch.zeros(40))
    assert {(one.kind, one.config, one.count) for one in found} == {
        ("out-of-bounds", "BLOCK=64, num_warps=4, num_stages=3", 1)
    }


@pytest.mark.parametrize("mode, launches", [("all", [16, 8]), ("first", [8])])
def test_rejected_configs_are_passed_over(monkeypatch, mode, launches):
    chosen = replace(settings.current(), autotune=mode)
    monkeypatch.setattr(settings, "current", lambda: chosen)
    kernel, x = tuned(blocks(2, 8, 16)), torch.zeros(40)
    assert launch(kernel, x) == launches
    assert x.tolist() == [1] * 40 and kernel.best_config is kernel.configs[1]


def test_error_is_raised_when_every_config_is_rejected():
    with pytest.raises(triton.CompilationError):
        launch(tuned(blocks(2, 2)), torch.zeros(4))


def test_pruning_and_hooks():
    calls = []
    kernel = tuned(
        blocks(8, 16, 64, pre_hook=lambda args: calls.append(("config", args["BLOCK"]))),
        prune_configs_by={"early_config_prune": lambda configs, args, **_: configs[:2]},
        pre_hook=lambda args, reset_only=False: calls.append(("reset" if reset_only else "pre", args["BLOCK"])),
        post_hook=lambda args, exception: calls.append(("post", args["BLOCK"])),
    )
    launch(kernel, torch.zeros(40))
    assert calls == [("config", 16), ("pre", 16), ("post", 16), ("reset", 8), ("config", 8)]


@pytest.mark.parametrize("option, result", [("reset_to_zero", 1), ("restore_value", 6)])
def test_reset_and_restore(option, result):
    x = torch.full((40,), 5.0)
    launch(tuned(blocks(8, 16), **{option: ["x_ptr"]}), x)
    assert x.tolist() == [result] * 40


def test_threads_that_compile_ahead_share_one_kernel_cache(compiled, monkeypatch):
    create, makers = triton.JITFunction.create_binder, []  # a second cache would replace a used one
    monkeypatch.setattr(
        triton.JITFunction, "create_binder", lambda self: makers.append(threading.get_ident()) or create(self)
    )
    launch(tuned(blocks(8, 16)), torch.zeros(40))
    assert len(compiled) == 2 and makers == [threading.get_ident()]


@pytest.mark.parametrize("hook", [None, lambda args: None])
def test_configs_that_differ_in_warps_or_stages_compile_once(compiled, hook):
    configs = [*blocks(8, 16, pre_hook=hook), *blocks(8, 16, num_warps=8, num_stages=1, pre_hook=hook)]
    launch(tuned(configs), torch.zeros(40))
    assert len(compiled) == 2


def asks_for_warps(x_ptr):
    tl.store(x_ptr, tl.extra.cuda.num_warps())


def takes_warps(x_ptr, num_warps: tl.constexpr):
    tl.store(x_ptr, num_warps)


def takes_value(x_ptr, VALUE: tl.constexpr):
    tl.store(x_ptr, VALUE)


@pytest.mark.parametrize(
    "inner",
    [
        triton.jit(asks_for_warps),
        triton.jit(takes_warps),
        triton.heuristics({"VALUE": lambda args: args["num_warps"]})(triton.jit(takes_value)),
    ],
)
def test_warps_count_when_the_kernel_sees_them(compiled, inner):
    x = torch.zeros(1)
    triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 8)], key=[])(inner)[(1,)](x)
    assert sorted(compiled) == [2, 8] and x.item() == 2


def write_then_read(scratch_ptr, out_ptr, BLOCK: tl.constexpr):
    tl.store(scratch_ptr + tl.arange(0, BLOCK), 1.0)
    tl.store(out_ptr + tl.arange(0, 16), tl.load(scratch_ptr + tl.arange(0, 16)))


@pytest.mark.only("asan")
def test_trials_leave_unwritten_memory_unwritten(found):
    tuned(blocks(8, 16, 16, pre_hook=lambda _: None), write_then_read)[(1,)](torch.empty(16), torch.zeros(16))
    assert [(one.kind, one.config[:7]) for one in found] == [("uninitialized-value", "BLOCK=8")]


def increment_nested(descriptor, pair, BLOCK: tl.constexpr):
    descriptor.store([0], descriptor.load([0]) + tl.full([BLOCK], 1, tl.float32))
    tl.atomic_add(pair[1], 1)


def test_descriptors_and_tuples_are_restored():
    def set_block(args):
        args["descriptor"].block_shape = [args["BLOCK"]]

    x, counter = torch.zeros(16), torch.zeros(1)
    kernel = tuned(blocks(8, 16, pre_hook=set_block), increment_nested)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [4]), (3, counter))
    assert x.tolist() == [1] * 8 + [0] * 8 and counter.item() == 1


@pytest.mark.only("asan")
def test_launch_is_placed_outside_a_librarys_own_tuner(found):
    class Tuner(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            return super().run(*args, **kwargs)

    function = triton.jit(increment)
    launch(Tuner(function, function.arg_names, blocks(64), [], None, None), torch.zeros(40))
    assert {one.launched_at.function for one in found} == {"launch"}
