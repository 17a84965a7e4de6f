"""The values that atomics, block pointers and tensor descriptors read and leave, against numpy and torch."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from oracle import DEVICE, assert_same, check, make_kernel, needs, random_integers, small_numbers
from triton.language.semantic import TritonSemantic
from triton.tools.tensor_descriptor import TensorDescriptor

UPDATES = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "xchg": lambda old, new: new,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@pytest.fixture(autouse=True)
def allocator():
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=DEVICE))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64])
def test_atomic_updates(dtype):
    is_float = np.issubdtype(dtype, np.floating)
    x, y = (random_integers(np.int16 if is_float else dtype, 32, seed).astype(dtype) for seed in (1, 2))
    names, active, expected = list(UPDATES)[: 4 if is_float else None], np.arange(32) % 3 != 0, {}
    for name in names:
        update = f"tl.atomic_{name}({name}_cells_ptr + lanes, y, active)"
        expected[f"tl.where(active, {update}, y)"] = np.where(active, x, y)
        expected[f"tl.load({name}_cells_ptr + lanes)"] = np.where(active, UPDATES[name](x, y), x)
    expected["tl.atomic_cas(x_ptr + lanes, tl.where(active, x, y), y)"] = x
    expected["tl.load(x_ptr + lanes)"] = np.where(active, y, x)
    cells = {f"{name}_cells": x for name in names}
    check(expected, "lanes = tl.arange(0, 32)", x=x, y=y, active=active, **cells)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int64])
def test_atomic_sums_across_programs_and_lanes(dtype):
    @triton.jit
    def kernel(values, totals):
        lanes = tl.arange(0, 16)
        tl.atomic_add(totals + lanes % 4, tl.load(values + tl.program_id(0) * 16 + lanes), sem="relaxed")

    values, totals = small_numbers(dtype, (32, 4)), torch.zeros(4, dtype=dtype, device=DEVICE)
    kernel[(8,)](values.to(DEVICE), totals)
    assert_same(totals, values.sum(0))


@needs("atomic_load")
@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int32, np.float64])
def test_atomic_load_and_store(dtype):
    x, y = (np.arange(16) % 3).astype(dtype), (np.arange(16) % 2).astype(dtype)
    setup = """
        lanes = tl.arange(0, 16)
        tl.atomic_store(y_ptr + lanes, tl.atomic_load(x_ptr + lanes), lanes < 9)
    """
    check({"tl.atomic_load(y_ptr + lanes, sem='relaxed')": np.where(np.arange(16) < 9, x, y)}, setup, x=x, y=y)


@needs("atomic_poll")
def test_a_poll_with_a_timeout_says_which_lanes_matched():
    x = np.arange(8, dtype=np.int32) % 2
    check({"tl.atomic_poll(x_ptr + tl.arange(0, 8), 1, timeout_ns=1000)": x == 1}, x=x)


@needs("atomic_poll")
def test_a_poll_waits_for_a_later_program():
    @triton.jit
    def kernel(flags, values):
        program = tl.program_id(0)
        total = 0
        if program + 1 < tl.num_programs(0):
            tl.atomic_poll(flags + program + 1, 1)
            total = tl.load(values + program + 1)
        tl.store(values + program, total + program)
        tl.atomic_xchg(flags + program, 1)

    flags, values = torch.zeros(2, 5, dtype=torch.int32, device=DEVICE)
    kernel[(5,)](flags, values)
    assert values.tolist() == [10, 10, 9, 7, 4]


@pytest.mark.skipif(triton.__version__.startswith("3.9"), reason="this Triton has no block pointers")
def test_block_pointers():
    x = np.arange(256, dtype=np.float32).reshape(16, 16)
    setup = """
        block = tl.make_block_ptr(x_ptr, (10, 12), (16, 1), (0, 8), (8, 8), (1, 0))
        total = tl.zeros([8, 8], tl.float32)
        moving = block
        for _ in range(2):
            total += tl.load(moving, boundary_check=(0, 1), padding_option="zero")
            moving = tl.advance(moving, (8, 0))
        padded = tl.load(block, boundary_check=(1,), padding_option="nan")
        columns = tl.load(tl.make_block_ptr(x_ptr, (16, 16), (1, 16), (0, 0), (4, 8), (0, 1)))
        tl.store(tl.make_block_ptr(y_ptr, (10, 12), (16, 1), (8, 8), (8, 8), (1, 0)), total, boundary_check=(0, 1))
        tl.debug_barrier()
    """
    zeros, nans = (np.pad(x[:10, :12], [(0, 6), (0, 4)], constant_values=value) for value in (0, np.nan))
    total, stored = zeros[:8, 8:] + zeros[8:, 8:], np.zeros_like(x)
    stored[8:10, 8:12] = total[:2, :4]
    expected = {"total": total, "padded": nans[:8, 8:], "columns": x.T[:4, :8]}
    check({**expected, "tl.load(y_ptr + tl.arange(0, 256))": stored.ravel()}, setup, x=x, y=x * 0)


def run_with_descriptors(body, on_host, block, padding="zero", **tensors):
    """Each tensor reaches `body` as a descriptor. Returns them as the kernel leaves them."""
    tensors = {name: tensor.to(DEVICE, copy=True) for name, tensor in tensors.items()}
    arguments = [
        TensorDescriptor.from_tensor(tensor, block, padding) if on_host else tensor for tensor in tensors.values()
    ]
    for name, tensor in {} if on_host else tensors.items():
        layout = f"{list(tensor.shape)}, {list(tensor.stride())}, {block}, {padding!r}"
        body = f"{name} = tl.make_tensor_descriptor({name}, {layout})\n{body}"
    make_kernel(tensors, body)[(1,)](*arguments)
    return tensors.values()


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("dtype", "padding"), [(torch.float32, "nan"), (torch.float16, "zero"), (torch.uint8, "zero")])
def test_descriptors_pad_loads_and_clip_stores(dtype, padding, on_host):
    source, target = small_numbers(dtype, (3, 6, 16)), torch.ones(3, 9, 48, dtype=dtype)
    body = "for i in range(3):\n    target.store([i, 2, 16], source.load([2 - i, 0, 0]))"
    _, result = run_with_descriptors(body, on_host, [1, 8, 32], padding, source=source, target=target)
    target[:, 2:, 16:] = np.nan if padding == "nan" else 0
    target[:, 2:8, 16:32] = source.flip(0)
    assert_same(result, target)


@pytest.mark.parametrize(
    ("dtype", "on_host"), [(torch.int32, False), (torch.uint32, True), (torch.float16, True), (torch.bfloat16, False)]
)
def test_descriptors_reduce(dtype, on_host, monkeypatch):
    monkeypatch.setattr(TritonSemantic, "_has_native_tma", lambda _: True)  # whichever GPU is being stood in for
    names = [name for name in UPDATES if name != "xchg"][: 3 if dtype.is_floating_point else None]
    x, y = small_numbers(dtype, (6, 16), 1), small_numbers(dtype, (6, 16), 2)
    body = "\n".join(f"{name}_cells.atomic_{name}([0, 0], y.load([0, 0]))" for name in names)
    _, *results = run_with_descriptors(body, on_host, [8, 16], y=y, **{f"{name}_cells": x for name in names})
    for name, result in zip(names, results, strict=True):
        operands = (tensor.float().numpy() if dtype.is_floating_point else tensor.numpy() for tensor in (x, y))
        assert_same(result, torch.from_numpy(UPDATES[name](*operands)).to(dtype), name)


@pytest.mark.parametrize("on_host", [False, True])
def test_descriptors_gather_and_scatter(on_host, monkeypatch):
    monkeypatch.setattr("triton_san.process.selection.selection.arch", 100)
    source, target = small_numbers(torch.float32, (20, 32)), torch.ones(12, 32)
    body = "rows = tl.arange(0, 8)\ntarget.scatter(source.gather(rows * 3, 16), 13 - rows, 0)"
    _, result = run_with_descriptors(body, on_host, [1, 16], source=source, target=target)
    target[6:, :16] = torch.cat([source[6::3, 16:], torch.zeros(1, 16)]).flip(0)
    assert_same(result, target)
