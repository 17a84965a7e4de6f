"""The CUDA stand-in: where tensors are, how they move, and what torch.cuda answers."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

CUDA = torch.device("cuda", 0)


@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, 2 * tl.load(x_ptr + offsets, offsets < n), offsets < n)


def doubled(x):
    assert x.is_cuda
    out = torch.empty(x.shape, device="cuda")
    with torch.cuda.device(x.device):
        double[(1,)](x.contiguous(), out, x.numel(), 16)
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, gradient):
        return doubled(gradient)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0, torch.device("cuda"), CUDA], ids=repr)
def test_every_spelling_of_the_device(device):
    host = torch.ones(3)
    made = [
        torch.ones(3, device=device),
        torch.tensor([1.0, 1, 1], device=device),
        torch.ones_like(host, device=device),
        torch.as_tensor(host, device=device),
        torch.ops.aten.ones([3], device=torch.device(device)),
        host.new_ones(3, device=device),
        host.to(device),
        host.to(device=device, dtype=torch.float32, non_blocking=True),
        host.to(device, torch.float32, True),
        host.cuda(device),
        torch.nn.LayerNorm(3).to(device).weight,
        torch.nn.LayerNorm(3, device=device).weight,
    ]
    for tensor in made:
        assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (CUDA, True, False, 0)
        assert doubled(tensor).tolist() == [2, 2, 2]
    assert host.device == torch.device("cpu")


def test_a_second_device_is_refused():
    for use in (lambda: torch.ones(1, device="cuda:1"), lambda: torch.cuda.set_device(1)):
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            use()


@pytest.mark.parametrize("device", ["cpu", "cuda", "meta"])
def test_results_stay_on_the_side_of_their_inputs(device):
    x = torch.ones(2, 2, device=device)
    results = [x + 1, x[0], x.T @ x, x.half(), x.to(torch.int8), torch.cat([x, x]), *x.max(0), torch.empty_like(x)]
    results += [torch.nn.functional.softmax(x, 0), torch.tensor(2.0) * x, copy.deepcopy(x), x.new_zeros(1), x.data]
    assert {result.device.type for result in results} == {device}


@pytest.mark.parametrize(
    "move",
    [
        torch.Tensor.cuda,
        lambda x: x.to("cuda"),
        lambda x: x.to(torch.ones(1, device="cuda")),
        lambda x: x.type_as(torch.ones(1, device="cuda")),
        lambda x: x.type(torch.cuda.FloatTensor),
        lambda x: torch.as_tensor(x, device="cuda"),
    ],
)
def test_a_move_copies_and_staying_does_not(move):
    for host in (torch.zeros(3) * 2, torch.from_numpy(np.zeros(3, np.float32))):
        device = move(host)
        assert device.is_cuda and move(device) is device and host.cpu() is host
        back = device.add_(1).cpu()
        device.add_(1)
        assert (host.tolist(), back.tolist(), device.tolist()) == ([0] * 3, [1] * 3, [2] * 3)
        assert not back.is_cuda and not host.is_cuda


def test_an_array_is_copied_to_the_device():
    array = np.zeros(3)
    torch.as_tensor(array, device="cuda").add_(1)
    assert not array.any()


def test_default_devices():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and torch.nn.Linear(1, 1).weight.is_cuda and torch.as_tensor([1]).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    with torch.device("meta"):
        assert torch.empty(1).is_meta
    torch.set_default_device("cuda")
    try:
        assert torch.get_default_device() == CUDA
        x = torch.ones(3, requires_grad=True)
        Double.apply(x).sum().backward()
        assert x.grad.is_cuda
    finally:
        torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


def test_backward_passes_hooks_and_checkpoints():
    host, sides = torch.ones(3, requires_grad=True), []
    x = host.cuda()
    x.register_hook(lambda gradient: sides.append(gradient.device))
    checkpoint(Double.apply, Double.apply(x), use_reentrant=True).cpu().backward(torch.ones(3))
    assert sides == [CUDA] and not host.grad.is_cuda and host.grad.tolist() == [4] * 3
    (gradient,) = torch.autograd.grad(Double.apply(x).sum(), x)
    assert gradient.is_cuda


def test_other_threads():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: doubled(torch.ones(2).cuda())).result().tolist() == [2, 2]


def test_a_custom_operator_gets_the_kernel_for_its_side():
    with torch.library._scoped_library("stand_in", "FRAGMENT") as library:
        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", doubled, "CUDA")
        library.impl("scale", lambda x: x * 3, "CPU")
        assert torch.ops.stand_in.scale(torch.ones(1).cuda()).item() == 2
        assert torch.ops.stand_in.scale(torch.ones(1)).item() == 3


def test_generators_and_seeds():
    generator = torch.Generator(device="cuda")
    assert generator.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)
    draws = [torch.randn(4, device="cuda", generator=generator.manual_seed(1)) for _ in range(2)]
    torch.cuda.manual_seed_all(1)
    with torch.random.fork_rng():
        draws.append(torch.randn(4, device="cuda"))
    draws.append(torch.randn(4, device="cuda"))
    assert all(torch.equal(draws[0], draw) for draw in draws)


def reserve_random_numbers(generator, count):
    """As a library does before a kernel calls `tl.rand`."""
    state = generator.get_state()
    seed, offset = state.view(torch.int64)
    before = int(seed), int(offset)
    offset += count
    generator.set_state(state)
    return before


@pytest.mark.parametrize("make", [lambda: torch.cuda.default_generators[0], lambda: torch.Generator("cuda")])
def test_generator_state_is_a_seed_and_an_offset(make):
    generator = make().manual_seed(7)
    assert [reserve_random_numbers(generator, 8) for _ in range(2)] == [(7, 0), (7, 8)]
    assert (generator.initial_seed(), generator.get_offset(), generator.get_state().is_cuda) == (7, 16, False)
    first = torch.randn(4, device="cuda", generator=generator)
    assert generator.get_offset() != 16
    state, twins = generator.get_state(), (generator.clone_state(), copy.deepcopy(generator))
    second = torch.randn(4, device="cuda", generator=generator)
    for same in (*twins, make().set_state(state)):
        assert torch.equal(torch.randn(4, device="cuda", generator=same), second)
    assert torch.equal(torch.randn(4, device="cuda", generator=generator.set_offset(16)), first)
    assert not torch.equal(first, second)
    with pytest.raises(RuntimeError, match="multiple of 4"):
        generator.set_offset(3)


def test_asking_for_the_state_changes_no_draw():
    draws = []
    for ask in (torch.cuda.get_rng_state, lambda: None):
        torch.manual_seed(0)
        torch.rand(3, device="cuda")
        ask()
        draws.append(torch.nn.functional.dropout(torch.ones(64, device="cuda")))
    assert torch.equal(*draws)


def test_autocast():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and (x @ x).dtype == torch.float16
        assert (x @ x).softmax(0).dtype == torch.float32
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
        with torch.autocast("cuda", torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16
    assert (x @ x).dtype == torch.float32


def test_narrow_products_accumulate_in_float32():
    a = torch.randn(128, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    exact = a.float() @ a.float()
    wide = torch.mm(a, a, out_dtype=torch.float32)
    assert torch.equal(a @ a, wide.bfloat16()) and torch.allclose(wide, exact, rtol=0, atol=1e-4)
    torch.nn.functional.linear(a, a).sum().backward()
    assert a.grad.dtype == torch.bfloat16 and a.grad.is_cuda


def test_narrow_norms_accumulate_in_float32():
    norm = torch.nn.LayerNorm(8, device="cuda", dtype=torch.bfloat16)
    norm(torch.randn(1 << 14, 8, device="cuda", dtype=torch.bfloat16)).sum().backward()
    assert norm.bias.grad.tolist() == [1 << 14] * 8


def test_smoothed_cross_entropy_keeps_its_digits():
    logits = torch.randn(2, 32000, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    gradients = []
    for x in (logits.clone().requires_grad_(), logits.double().requires_grad_()):
        loss = torch.nn.functional.cross_entropy(x, torch.tensor([0, 1], device="cuda"), label_smoothing=0.1)
        gradients += torch.autograd.grad(loss, x)
    torch.testing.assert_close(gradients[0], gradients[1].float(), rtol=1e-5, atol=1e-10)


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
def test_legacy_default_type():
    torch.set_default_tensor_type(torch.cuda.HalfTensor)
    try:
        assert (torch.ones(1).device, torch.ones(1).dtype) == (CUDA, torch.float16)
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")
    assert (torch.ones(1).is_cuda, torch.ones(1).dtype) == (False, torch.float32)


def test_a_profile_of_the_device_has_its_ops():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        doubled(torch.ones(4, device="cuda")).sum()
    assert "aten::sum" in {event.key for event in profile.key_averages()}


def test_refused_functions_keep_what_dynamo_reads_of_them():
    assert torch.cuda.use_mem_pool.__wrapped__.__name__ == "use_mem_pool"
    with pytest.raises(NotImplementedError, match="use_mem_pool"):
        torch.cuda.use_mem_pool(None)


def test_pinned_memory():
    plain = torch.ones(2)
    assert plain.pin_memory().is_pinned() and torch.empty(2, pin_memory=True).is_pinned() and not plain.is_pinned()
    (batch,) = torch.utils.data.DataLoader([plain], pin_memory=True)
    assert batch.is_pinned() and not batch.is_cuda


def test_saving_loading_and_printing():
    x, file = torch.ones(1, device="cuda"), io.BytesIO()
    assert repr(x) == "tensor([1.], device='cuda:0')" and x.type() == "torch.cuda.FloatTensor"
    assert isinstance(x, torch.cuda.FloatTensor) and torch.cuda.LongTensor([1]).is_cuda
    torch.save(x, file)
    for device in ("cpu", "cuda"):
        assert torch.load(io.BytesIO(file.getvalue()), map_location=device).device.type == device


def test_torch_and_triton_describe_the_same_card():
    driver, properties = triton.runtime.driver.active, torch.cuda.get_device_properties("cuda")
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1 and torch.cuda.is_bf16_supported()
    assert torch.cuda.get_device_capability() == (9, 0) and driver.get_current_target().arch == 90
    assert "H100" in torch.cuda.get_device_name(0)
    assert driver.utils.get_device_properties(0)["multiprocessor_count"] == properties.multi_processor_count == 132
    assert driver.get_active_torch_device() == CUDA and torch.accelerator.current_accelerator().type == "cuda"


def test_streams_events_and_timing():
    stream, x = torch.cuda.Stream(), torch.ones(2, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.cuda.nvtx.range("work"):
        assert torch.cuda.current_stream() == stream
        start.record()
        doubled(x).record_stream(stream)
        end.record()
    torch.cuda.synchronize()
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != stream
    assert end.query() and start.elapsed_time(end) > 0
    assert triton.testing.do_bench(lambda: doubled(x), warmup=1, rep=1) > 0
    assert triton.testing.do_bench_cudagraph(lambda: doubled(x), rep=1) > 0


def test_memory_figures_count_the_device_alone():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = [torch.zeros(1 << 20, device=device) for device in ("cpu", "cuda")]
    assert torch.cuda.memory_allocated() - before == pytest.approx(kept[1].nbytes, rel=0.25)
    assert torch.cuda.max_memory_allocated() >= kept[1].nbytes


def test_what_torchs_own_code_asks_of_the_allocator_and_the_generator():
    assert torch.cuda.memory.get_per_process_memory_fraction(0) == 1
    with torch.random.fork_rng():
        torch.cuda._set_rng_state_offset(64)
        assert torch.cuda._get_rng_state_offset() == 64


def test_what_has_no_stand_in_says_so():
    for use in (torch.cuda.MemPool, torch.cuda.cudart, lambda: torch.UntypedStorage(1, device="cuda")):
        with pytest.raises(NotImplementedError, match="triton-san cannot stand in"):
            use()


def test_checkpoint_recomputes_on_the_same_device():
    from torch.utils.checkpoint import checkpoint

    x = torch.zeros(2, device="cuda", requires_grad=True)
    checkpoint(torch.sin, x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_compiled_and_scripted_functions_run():
    def shifted(x):
        return torch.empty_like(x).fill_(1) + torch.zeros(2, device=x.device) + x

    x = torch.ones(2, device="cuda")
    assert torch.compile(doubled)(x).tolist() == torch.jit.script(shifted)(x).tolist() == [2, 2]


@pytest.mark.only("asan")
def test_unwritten_device_memory_is_reported(found):
    doubled(torch.empty(4, device="cuda"))
    assert [finding.kind for finding in found] == ["uninitialized-value"]


@pytest.mark.only("asan")
def test_a_move_keeps_what_is_unwritten(found):
    half_written = torch.empty(8)
    half_written[:4] = 1
    moved = half_written.cuda()
    doubled(moved[:4])
    assert found == []
    doubled(moved)
    assert [finding.kind for finding in found] == ["uninitialized-value"]


def test_a_subclass_sees_only_the_programs_calls():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    result = torch.empty_like(torch.ones(2, device="cuda").as_subclass(Watched).neg())
    assert seen == [torch.Tensor.neg, torch.empty_like] and type(result) is Watched and result.is_cuda


def test_a_wrapper_copied_from_inductor():
    with torch.cuda._DeviceGuard(0):
        buffer = torch._C._dynamo.guards._empty_strided_cuda((2, 3), (1, 2), torch.float16)
        assert torch._C._cuda_getCurrentRawStream(0) == torch.cuda.current_stream().cuda_stream
    assert (buffer.device, buffer.stride(), buffer.dtype) == (CUDA, (1, 2), torch.float16)


def test_a_training_step():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=2.0)
    before = model[0].weight.detach().cpu()
    with torch.autocast("cuda"):
        loss = model(torch.randn(3, 4, device="cuda"))[0].sum()
    scaler.scale(loss).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    assert model[0].weight.grad.is_cuda and not torch.equal(before, model[0].weight.cpu())


@pytest.mark.only("tsan")
def test_empty_memory_holds_no_leftovers():
    for _ in range(8):
        assert not torch.empty(100, device="cuda").any()
        torch.ones(100, device="cuda")


def test_a_device_guard_names_its_device():
    guard = torch.cuda.device_of(torch.zeros(1, device="cuda"))
    with torch.cuda.device(guard):
        assert torch.cuda.get_device_capability(guard) == torch.cuda.get_device_capability(0)


@triton.jit
def times_its_transpose(a_ptr, out_ptr):
    rows = tl.arange(0, 64)
    a = tl.load(a_ptr + rows[:, None] * 256 + tl.arange(0, 256))
    tl.store(out_ptr + rows[:, None] * 64 + rows, tl.dot(a, a.T))


@pytest.mark.parametrize("dtype", [torch.half, torch.float8_e4m3fn])
def test_tritons_cublas_handle_rounds_as_its_kernels_do(dtype):
    from triton._C.libtriton import nvidia

    a, (ours, theirs) = torch.randn(64, 256, device="cuda").to(dtype), torch.zeros(2, 64, 64, device="cuda")
    times_its_transpose[(1,)](a, ours)
    nvidia.cublas.CublasLt(torch.empty(64, dtype=torch.uint8, device="cuda")).matmul(a, a, theirs)
    assert ours.any() and torch.equal(ours, theirs)


def test_a_backward_pass_under_a_dispatch_mode_stays_on_the_device():
    class PassOn(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator(*args, **(kwargs or {}))

    x = torch.ones(4, 8, dtype=torch.half, device="cuda", requires_grad=True)
    with PassOn():
        x.float()[1].sum().backward()
    assert x.grad.is_cuda and (x.grad + x).sum() == 40
