"""Probes of torch's rules for CUDA, and of the launches that a card refuses.

Each is an expression. Its answer is the class of what it raises, the side and the type of a tensor, or a plain value.
"""

import copy
import io
import pickle
import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

# `h` is on the host and `d` on the device; `x` is a matrix there, `q` has four dimensions, and `i` holds indices.
_SIDES = """
    d + h; h + d.sum(); d + h.sum(); d + h[:1]; (d * 2).exp() * h; d.half() * h; d.to(torch.int32) + h; d.add_(h)
    x @ x.cpu(); torch.cat([d, h]); torch.stack([h, d]); torch.where(d > 0, d, h); torch.arange(4) < d
    h[i]; d[i.cpu()]; h[d > 0]; d[h > 0]; h[i[0]]; d.index_select(0, i.cpu()); d.__setitem__(slice(None), h)
    torch.nn.Linear(4, 4)(d); F.embedding(i.cpu(), x); torch.equal(d, h); torch.allclose(d, h); torch.add(d, d, out=h)
    d.copy_(h); h.copy_(d); h.view_as(d); h.expand_as(d) + h; h.type_as(d); d.new_tensor([1, 2]) + h[:2]
    torch.zeros(i[1]); torch.arange(i[1]); torch.full((2,), d[0]); torch.tensor([d[0], d[1]]); h.repeat(i[1]) + h[:1]
    h[: i[1]]; d.view(i.cpu()[2], -1); torch.topk(h, i[1])[0].numpy().shape; torch.zeros_like(d, device="cpu")
    torch.ones(4, device=d.device) + h; torch.ones(4, device=h.device) + d; torch._foreach_add([d, h], 1)[0]
    d.numpy(); np.asarray(d); np.allclose(d, h); (d + 1).numpy(); d.numpy(force=True).shape; d.cpu().numpy().shape
    d.pin_memory(); torch.ones(4, device="cuda", pin_memory=True); h.record_stream(torch.cuda.current_stream())
    torch.randn(4, device="cuda", generator=torch.Generator()); torch.randn(4, generator=torch.Generator("cuda"))
    d.uniform_(generator=torch.Generator()); torch.tensor_split(d, i[1:3]); torch.tensor_split(d, i[1:3].cpu())[0]
    torch.Tensor([1, 2]); torch.LongTensor([1, 2]); torch.FloatTensor(3) + d[:3]; torch.LongTensor([1]).cuda()
    isinstance(d, torch.FloatTensor); isinstance(h, torch.FloatTensor); d.type(torch.LongTensor)
    torch.from_numpy(np.ones(4)) + d
    (leaf(d) * 2).backward(h); setattr(leaf(d), "grad", h); HostGradient.apply(leaf(d)).sum().backward()
    gradient(h); gradient(d); gradient(h).numpy().shape; gradient(d) + h
    torch.autograd.grad((y := leaf(h)).exp().sum(), y)[0]
    copy.deepcopy(d); copy.deepcopy(h); pickle.loads(pickle.dumps(d)); pickle.loads(pickle.dumps(h)); reloaded(d)
    reloaded(h)
    torch.from_dlpack(d); torch.from_dlpack(h); int(d.__dlpack_device__()[0]); sorted(d.__cuda_array_interface__)
    hasattr(h, "__cuda_array_interface__"); str(d.untyped_storage().device); h.to_sparse(); d.to_sparse()
    torch.nn.utils.rnn.pack_padded_sequence(x[:, :2], torch.tensor([3, 2])).batch_sizes.numpy().tolist()
"""
_OPERATORS = """
    x.long() @ x.long(); torch._int_mm(x[:8].char(), x.char()); torch._int_mm(x.char(), x.char().T)
    torch._scaled_mm(f8, f8, d[0], d[0], out_dtype=torch.half)
    torch._scaled_mm(f8, f8.T, d[0], d[0], out_dtype=torch.half)
    F.layer_norm(x.half(), (32,), x[0]); F.layer_norm(x.half(), (32,), x[0].bfloat16()); F.group_norm(x.half(), 4, x[0])
    torch._softmax(x.half(), 1, True); torch.histc(i, 4, 0, 3).tolist(); torch.histc(i.int(), 4, 0, 3)
    torch.fft.fft(x.half())
    torch.mm(x, x, out_dtype=torch.half); torch.mm(x.half(), x.half(), out_dtype=torch.float32); torch.histogram(d, 2)
    (i.int() // (i * 0).int()).tolist(); (i.int() % (i * 0).int()).tolist(); (i[1:] // (i * 0)[1:]).tolist()
    odd.int().tolist(); odd.long().tolist(); odd.to(torch.int32).tolist(); odd.half().int().tolist()
    odd.double().int().tolist()
    int((ramp / 127 == ramp * (1 / 127)).sum()); int(((ramp / 0.3).cpu() == ramp.cpu() / 0.3).sum())
    ramp.div_(7).sum().item() > 0
    sorted(ties.topk(4).indices.tolist()); sorted(ties.topk(4, largest=False).indices.tolist())
    ties.argsort()[:8].tolist()
    ties.repeat(64).argsort()[:8].tolist(); ties.sort(descending=True).indices[:8].tolist()
    {torch.ones(n, device="cuda").add(1).data_ptr() % 512 for n in range(1, 20)} == {0}
    F.group_norm(q.float().contiguous(memory_format=torch.channels_last), 2).is_contiguous()
    attend(q.float()).stride(); attend(q).stride(); attend(q.float(), "FLASH"); attend(q, "FLASH", attn_mask=x > 0)
    attend(q, "FLASH"); attend(q, "EFFICIENT").stride(); attend(q, "CUDNN"); attend(q.float(), "CUDNN")
    attend(q.double(), "EFFICIENT")
    attend(q[0], "EFFICIENT"); attend(q.float(), "EFFICIENT", attn_mask=x > 0)
    [one.shape for one in torch.ops.aten._scaled_dot_product_flash_attention(q, q, q)[:2]]
    round(torch.ops.aten._scaled_dot_product_flash_attention(q, q, q, is_causal=True)[1][0, 0, 5].item(), 2)
    [one.shape for one in torch.ops.aten._scaled_dot_product_efficient_attention(q, q, q, None, True)[:2]]
    deterministic(lambda: d.histc(4, 0, 3)); peak_of(lambda: torch.zeros(1 << 20, device="cuda").add(1).sum()) >> 20
"""
_AUTOCAST = """
    x @ x; x.cpu() @ x.cpu(); F.binary_cross_entropy(d, d); torch.cat([d.bfloat16(), d.bfloat16()])
    torch.cat([d.half(), d])
    torch.stack([d.bfloat16(), d.half()]); d.index_copy(0, i, d.half()); torch.is_autocast_enabled("cpu")
    d.half().sum()
    torch.nn.LSTM(32, 8).cuda()(x)[0]; torch.nn.GRUCell(32, 8).cuda()(x); h.half().sum()
    F.layer_norm(x.half(), (32,), x[0])
    torch.autocast("cpu", enabled=False)(lambda: x @ x)(); torch.autocast("cuda", enabled=False)(lambda: x @ x)()
"""
_STATE = """
    torch.autocast("cpu", torch.bfloat16)(lambda: x @ x)(); torch.autocast("cpu", torch.bfloat16)(lambda: h @ h)()
    moves_host_generator(lambda: F.dropout(d.uniform_())); moves_host_generator(lambda: torch.cuda.manual_seed(1))
    moves_host_generator(lambda: torch.poisson(d)); moves_host_generator(lambda: torch.multinomial(d, 9, True))
    moves_host_generator(lambda: attend(q, dropout_p=0.5)); torch.Generator("cuda").graphsafe_get_state().get_offset()
    torch.backends.cudnn.is_available(); type(torch.backends.cudnn.version()).__name__; len(torch.cuda.nccl.version())
    torch.backends.cuda.is_flash_attention_available(); type(torch.cuda.memory_snapshot()).__name__
    torch._C._cuda_getDevice()
    "num_ooms" in torch.cuda.memory_stats(); torch.cuda.get_device_properties(0).max_threads_per_multi_processor
    timed(False).elapsed_time(timed(False)); timed(True).elapsed_time(timed(True)); timed(False).query()
    (timed(False), torch.cuda.current_stream().query())[1]; (a := timed(True), d.sum().item(), a.elapsed_time(a))[2]
    (a := timed(False), torch.cuda.synchronize(), a.query())[2]; timed(False).cuda_event != 0
"""
_WAITS = """
    d.sum().item(); d + 1; torch.isin(i, ties); torch.isin(i, i); torch.linalg.matrix_exp(x); torch.linalg.pinv(x)
    d.to_sparse()
    torch.segment_reduce(d, "sum", lengths=i.flip(0)[:1] + 1); leaf(d).prod().backward()
    leaf(d).cumprod(0).sum().backward()
    torch.cuda.current_stream().query(); pinned.copy_(x, non_blocking=True)
"""
_LAUNCHES = """
    multiply(128, 256, 128, num_warps=8, num_stages=4); multiply(128, 256, 64, num_warps=8, num_stages=4)
    multiply(16, 16, 8)
    multiply(16, 16, 16, torch.int8); multiply(2, 4, 16); multiply(128, 128, 128, torch.float32, num_stages=3)
    multiply(64, 64, 64, num_warps=64); multiply(256, 256, 16, num_ctas=4); chosen_stages(6, 5, 4, 3)
    double[(1,)](torch.ones(16384, device="cuda"), num_ctas=32) is None; copy_in_pieces(1); copy_in_pieces(2)
"""
# Each is tried on a matrix of every type.
_TYPED = """
    x @ x; torch.bmm(x[None], x[None]); x[0] @ x[0]; torch.mv(x, x[0]); F.conv1d(x[None], x[:, :, None])
    F.max_pool2d(x[None], 2)
    F.avg_pool2d(x[None], 2); F.avg_pool3d(x.view(1, 16, 8, 8), 2); x * x; x & x; x.sort(); x[i]; x[0, 1]; x.roll(1)
    x.any()
    x.histc(4, 0, 3); x.abs(); x.isfinite(); x.median(); x.gather(0, i[None]); x.scatter(0, i[None], x)
    x.count_nonzero()
    torch.eye(4, dtype=x.dtype, device="cuda")
"""
_TYPES = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float8_e4m3fn float8_e5m2"


def leaf(tensor):
    return tensor.clone().requires_grad_()


def gradient(tensor):
    (variable := leaf(tensor)).exp().sum().backward()
    return variable.grad


class HostGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor * 2

    @staticmethod
    def backward(ctx, given):
        return torch.ones(4)


def reloaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def attend(q, backend=None, **options):
    if backend is None:
        return F.scaled_dot_product_attention(q, q, q, **options)
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        return attend(q, **options)


def deterministic(work):
    torch.use_deterministic_algorithms(True)
    try:
        return work()
    finally:
        torch.use_deterministic_algorithms(False)


def peak_of(work):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def moves_host_generator(work):
    before = torch.get_rng_state()
    work()
    return not torch.equal(before, torch.get_rng_state())


def timed(enable_timing):
    """An event behind about two seconds of work."""
    torch.cuda._sleep(4_000_000_000)
    (event := torch.cuda.Event(enable_timing=enable_timing)).record()
    return event


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, K, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr):
    rows, columns, steps = tl.arange(0, M), tl.arange(0, N), tl.arange(0, STEP)
    total = tl.zeros([M, N], tl.float32)
    for k in range(0, K, STEP):
        a = tl.load(a_ptr + rows[:, None] * K + k + steps[None, :])
        total = tl.dot(a, tl.load(b_ptr + (k + steps[:, None]) * N + columns[None, :]), total)
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], total)


@triton.jit
def double(x_ptr):
    pointers = x_ptr + tl.arange(0, 16384)
    tl.store(pointers, 2 * tl.load(pointers))


def multiply(rows, columns, step, dtype=torch.float16, kernel=matmul, **options):
    factor, result = torch.ones(256 * 256, dtype=dtype, device="cuda"), torch.zeros(rows, columns, device="cuda")
    kernel[(1,)](factor, factor, result, 256, M=rows, N=columns, STEP=step, **options)
    return result.max().item()


def chosen_stages(*counts):
    """Only the last of them fits."""
    tuner = triton.autotune([triton.Config({}, num_stages=count) for count in counts], key=[])(triton.jit(matmul.fn))
    multiply(128, 128, 128, kernel=tuner)
    return tuner.best_config.num_stages


@gluon.jit
def stage(x_ptr, PIECE: gl.constexpr):
    i = gl.arange(0, 256, layout=gl.BlockedLayout([PIECE], [32], [4], [0]))
    shared = gl.allocate_shared_memory(gl.float16, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_copy.async_copy_global_to_shared(shared, x_ptr + i)
    async_copy.commit_group()
    async_copy.wait_group(0)


def copy_in_pieces(piece):
    stage[(1,)](torch.ones(256, dtype=torch.float16, device="cuda"), piece)


def _tensors(dtype=torch.float32):
    x = torch.ones(32, 32).to(dtype).cuda()
    return {
        "x": x,
        "h": torch.ones(4),
        "d": torch.ones(4, device="cuda"),
        "i": torch.arange(4, device="cuda"),
        "q": torch.ones(1, 2, 32, 64, dtype=torch.float16, device="cuda"),
        "f8": torch.ones(32, 32, device="cuda").to(torch.float8_e4m3fn),
        "odd": torch.tensor([torch.nan, torch.inf, 3e9, -3e19, -2.5], device="cuda"),
        "ramp": torch.linspace(1, 9, 256).cuda(),
        "ties": torch.arange(64, device="cuda") % 2,
        "pinned": torch.ones(32, 32).pin_memory(),
    }


def _described(value):
    if isinstance(value, torch.Tensor):
        return f"{value.device.type} {value.dtype}"
    return repr([*map(_described, value)] if isinstance(value, tuple) and torch.is_tensor(value[0]) else value)


def _answer(expression, around=lambda work: work(), dtype=torch.float32):
    names = globals() | {"copy": copy, "pickle": pickle, "np": np} | _tensors(dtype)
    torch.cuda.synchronize()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _described(around(lambda: eval(expression, names)))
    except Exception as error:
        return f"raises {'RuntimeError' if isinstance(error, RuntimeError) else type(error).__name__}"


def _waits(work):
    torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    except RuntimeError as error:
        return "synchronizing" in str(error)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _under_autocast(work):
    with torch.autocast("cuda", torch.float16):
        return work()


def _types_that_run(expression):
    answers = {name: _answer(expression, dtype=getattr(torch, name)) for name in _TYPES.split()}
    return " ".join(name for name, answer in answers.items() if not answer.startswith("raises"))


def _each(text):
    return [expression for line in text.strip().splitlines() for expression in line.strip().split("; ")]


PROBES = {
    **{one: partial(_answer, one) for one in _each(_SIDES + _OPERATORS.lstrip("\n") + _STATE.lstrip("\n"))},
    **{f"autocast: {one}": partial(_answer, one, _under_autocast) for one in _each(_AUTOCAST)},
    **{f"waits: {one}": partial(_answer, one, _waits) for one in _each(_WAITS)},
    **{f"types: {one}": partial(_types_that_run, one) for one in _each(_TYPED)},
    **{f"launch: {one}": partial(_answer, one) for one in _each(_LAUNCHES)},
}
