"""Kernels for Hopper, each with faults that a constant turns on. A comment names each line that a finding may have.

Each `run_*` function returns whether the result is right. They need nothing of triton-san, and so run on a GPU too.
"""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.tools import tensor_descriptor

# Later versions of Triton renamed these.
load_tensor = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
store_tensor = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
barrier = getattr(gl, "barrier", None) or gl.thread_barrier

BY_ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
BY_COLUMNS = gl.constexpr(gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
STEPS, SLOTS = gl.constexpr(7), gl.constexpr(3)


def describe(tensor):
    return TensorDescriptor.from_tensor(tensor, [64, 64], gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16))


def tiles(count):
    return torch.randint(1, 100, (count * 64, 64), device="cuda").half()


@gluon.jit
def offsets(tile, layout: gl.constexpr):
    rows = tile * 64 + gl.arange(0, 64, gl.SliceLayout(1, layout))
    return rows[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def make_barriers(count: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(count):
        mbarrier.init(barriers.index(i), count=1)
    return barriers


@gluon.jit
def produce(x, ring, full, empty, FAULT: gl.constexpr):
    for step in range(STEPS):
        slot, lap = step % SLOTS, step // SLOTS
        mbarrier.wait(empty.index(slot), (lap & 1) ^ (FAULT != "first phase"))  # producer waits
        mbarrier.expect(full.index(slot), x.block_type.nbytes * (2 if FAULT == "too many bytes" else 1))
        load_tensor(x, [(gl.program_id(0) * STEPS + step) * 64, 0], full.index(slot), ring.index(slot))  # fills


@gluon.jit
def consume(out_ptr, ring, full, empty, FAULT: gl.constexpr):
    total = gl.zeros((64, 64), gl.float32, BY_COLUMNS)
    for step in range(STEPS):
        slot, lap = step % SLOTS, step // SLOTS
        mbarrier.wait(full.index(slot), lap & 1)  # consumer waits
        if FAULT == "released early":
            mbarrier.arrive(empty.index(slot))
        tile = ring.index(slot).load(BY_COLUMNS)  # drains
        if FAULT != "no fence":
            fence_async_shared()
        if FAULT != "released early" and FAULT != "never released":
            mbarrier.arrive(empty.index(slot))
        total += tile.to(gl.float32)
    return (total,)


@gluon.jit
def sum_through_ring(x, out_ptr, FAULT: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.float16, [SLOTS, 64, 64], x.layout)
    full, empty = make_barriers(SLOTS), make_barriers(SLOTS)
    (total,) = gl.warp_specialize(
        [(consume, (out_ptr, ring, full, empty, FAULT)), (produce, (x, ring, full, empty, FAULT))], [1], [24]
    )
    gl.store(out_ptr + offsets(gl.program_id(0), BY_COLUMNS), total)


def run_ring(fault, programs):
    x, out = tiles(programs * STEPS.value), tiles(programs).float()
    sum_through_ring[(programs,)](describe(x), out, fault)
    return torch.equal(out, x.float().view(programs, -1, 64, 64).sum(1).view(-1, 64))


@gluon.jit
def compute(x_ptr, tile, signals, FAULT: gl.constexpr):
    for step in range(2):
        value = 2 * gl.load(x_ptr + offsets(2 * gl.program_id(0) + step, BY_COLUMNS))
        mbarrier.wait(signals.index(1), step ^ 1)
        tile.store(value)  # computes
        if FAULT != "no fence":
            fence_async_shared()
        mbarrier.arrive(signals.index(0))


@gluon.jit
def send(out, tile, signals, FAULT: gl.constexpr):
    for step in range(2):
        mbarrier.wait(signals.index(0), step)
        store_tensor(out, [(2 * gl.program_id(0) + step) * 64, 0], tile)  # sends
        tma.store_wait(1 if FAULT == "store pending" else 0)
        mbarrier.arrive(signals.index(1))
    tma.store_wait(0)


@gluon.jit
def double(x_ptr, out, FAULT: gl.constexpr):
    tile, signals = gl.allocate_shared_memory(gl.float16, [64, 64], out.layout), make_barriers(2)
    gl.warp_specialize([(compute, (x_ptr, tile, signals, FAULT)), (send, (out, tile, signals, FAULT))], [1], [24])


def run_sender(fault, programs):
    x, out = tiles(2 * programs), tiles(2 * programs)
    double[(programs,)](x, describe(out), fault)
    return torch.equal(out, 2 * x)


@gluon.jit
def give(x_ptr, scratch_ptr, tile, signals, flags_ptr, FAULT: gl.constexpr):
    index = offsets(gl.program_id(0), BY_ROWS)
    x = gl.load(x_ptr + index)
    gl.store(scratch_ptr + index, x)  # gives globally
    tile.store(x)  # gives
    barrier()
    if FAULT == "by a flag":
        gl.atomic_xchg(flags_ptr + gl.program_id(0), 1)
    mbarrier.arrive(signals.index(0))


@gluon.jit
def take(out_ptr, scratch_ptr, tile, signals, flags_ptr, FAULT: gl.constexpr):
    index = offsets(gl.program_id(0), BY_COLUMNS)
    early = gl.zeros((64, 64), gl.float16, BY_COLUMNS)
    if FAULT == "shared early":
        early = tile.load(BY_COLUMNS) - 1  # takes
    if FAULT == "global early":
        early = gl.load(scratch_ptr + index) - 1  # takes globally
    if FAULT == "by a flag":
        while gl.atomic_add(flags_ptr + gl.program_id(0), 0) == 0:
            pass
    else:
        mbarrier.wait(signals.index(0), 0)
    late = tile.load(BY_COLUMNS) + gl.load(scratch_ptr + index)
    gl.store(out_ptr + index, 2 * early + 2 if FAULT == "shared early" or FAULT == "global early" else late)


@gluon.jit
def hand_over(x_ptr, scratch_ptr, out_ptr, flags_ptr, FAULT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], PLAIN, gl.zeros((64, 64), gl.float16, BY_ROWS))
    signals = make_barriers(1)
    gl.warp_specialize(
        [
            (take, (out_ptr, scratch_ptr, tile, signals, flags_ptr, FAULT)),
            (give, (x_ptr, scratch_ptr, tile, signals, flags_ptr, FAULT)),
        ],
        [4],
        [96],
    )


def run_handover(fault, programs):
    x, scratch, out = (tiles(programs) for _ in range(3))
    hand_over[(programs,)](x, scratch, out, torch.zeros(programs, dtype=torch.int32, device="cuda"), fault)
    return torch.equal(out, 2 * x)


@gluon.jit
def move_and_clear(x, x_ptr, saved, saved_ptr, out_ptr, FAULT: gl.constexpr):
    """Moves a tile to `saved` and negated to `out`, and clears it."""
    row, by_rows = gl.program_id(0) * 64, offsets(gl.program_id(0), BY_ROWS)
    tile, signals = gl.allocate_shared_memory(gl.float16, [64, 64], x.layout), make_barriers(1)
    mbarrier.expect(signals.index(0), x.block_type.nbytes)
    load_tensor(x, [row, 0], signals.index(0), tile)  # loads
    if FAULT == "source cleared":
        gl.store(x_ptr + by_rows, 0.0)  # clears early
    mbarrier.wait(signals.index(0), 0)
    gl.store(x_ptr + by_rows, 0.0)
    value = tile.load(BY_ROWS)
    store_tensor(saved, [row, 0], tile)  # saves
    if FAULT == "target read":
        value = gl.load(saved_ptr + by_rows)  # reads back
    exchange = gl.allocate_shared_memory(gl.float16, [64, 64], PLAIN, -value)  # exchanges
    gl.store(out_ptr + offsets(gl.program_id(0), BY_COLUMNS), exchange.load(BY_COLUMNS))
    tma.store_wait(0)
    if FAULT != "buffer reused":
        tile._keep_alive()


def run_copies(fault, programs):
    x, saved, out = (tiles(programs) for _ in range(3))
    before = x.clone()
    move_and_clear[(programs,)](describe(x), x, describe(saved), saved, out, fault)
    return torch.equal(saved, before) and torch.equal(out, -before) and not x.any()


@gluon.jit
def read_back(x_ptr, scratch_ptr, out_ptr, FAULT: gl.constexpr):
    by_rows, by_columns = offsets(gl.program_id(0), BY_ROWS), offsets(gl.program_id(0), BY_COLUMNS)
    staged = gl.allocate_shared_memory(gl.float16, [64, 64], PLAIN, gl.load(x_ptr + by_rows))
    if FAULT != "compiler's barrier":
        barrier()
    gl.store(scratch_ptr + by_columns, gl.load(x_ptr + by_columns))  # stores
    more = staged.load(BY_ROWS)
    if FAULT == "":
        barrier()
    gl.store(out_ptr + by_rows, gl.load(scratch_ptr + by_rows) + more)  # loads
    # Row r ^ 16 is another lane, but the same thread's.
    gl.store(scratch_ptr + gl.num_programs(0) * 4096 + by_rows, gl.load(out_ptr + (by_rows ^ 16 * 64)))


def run_layouts(fault, programs):
    x, scratch, out = tiles(programs), tiles(2 * programs), tiles(programs)
    read_back[(programs,)](x, scratch, out, fault)
    swapped = out.view(-1, 2, 16, 64).flip(1).view(-1, 64)
    return torch.equal(out, 2 * x) and torch.equal(scratch[programs * 64 :], swapped)


@triton.jit
def store_and_reload(x_ptr, scratch_ptr, scratch, out_ptr, FAULT: tl.constexpr):
    first, i = tl.program_id(0) * 64, tl.arange(0, 64)
    index = (first + i[:, None]) * 64 + i[None, :]
    x = tl.load(x_ptr + index)
    tl.store(scratch_ptr + index, x)  # stores
    if FAULT == "" or FAULT == "fenced store":
        tl.inline_asm_elementwise("fence.proxy.async; bar.sync 0;", "=r", [], tl.int32, is_pure=False, pack=1)
    elif FAULT == "shared fence":
        tl.inline_asm_elementwise("fence.proxy.async.shared::cta; mov.b32 $0, 0;", "=r", [], tl.int32, False, 1)
    if FAULT != "" and FAULT != "fenced store":
        tl.debug_barrier()
    if FAULT == "store" or FAULT == "fenced store":
        scratch.store([first, 0], 2 * x)  # overwrites
    else:
        tl.store(out_ptr + index, scratch.load([first, 0]))  # loads


def run_descriptor(fault, programs):
    x, scratch, out = (tiles(programs) for _ in range(3))
    descriptor = tensor_descriptor.TensorDescriptor.from_tensor(scratch, [64, 64])
    store_and_reload[(programs,)](x, scratch, descriptor, out, fault)
    return torch.equal(scratch, 2 * x) if "store" in fault else torch.equal(out, x)


# A finding is its kind, and the comments of its lines. A race between partitions may have them in either order.
CORRECT = [
    *((run, "") for run in (run_ring, run_sender, run_handover, run_copies, run_layouts, run_descriptor)),
    (run_handover, "by a flag"),
    (run_descriptor, "fenced store"),
    (run_layouts, "compiler's barrier"),
]
FAULTY = [
    (run_ring, "released early", ("async-race", "drains", "fills")),
    (run_ring, "no fence", ("async-race", "drains", "fills")),
    (run_ring, "never released", ("deadlock", "consumer waits", "producer waits")),
    (run_ring, "first phase", ("deadlock", "consumer waits", "producer waits")),
    (run_ring, "too many bytes", ("deadlock", "consumer waits", "producer waits")),
    (run_sender, "no fence", ("async-race", "computes", "sends")),
    (run_sender, "store pending", ("async-race", "computes", "sends")),
    (run_handover, "shared early", ("async-race", "gives", "takes")),
    (run_handover, "global early", ("async-race", "gives globally", "takes globally")),
    (run_copies, "source cleared", ("async-race", "clears early", "loads")),
    (run_copies, "target read", ("async-race", "reads back", "saves")),
    (run_copies, "buffer reused", ("async-race", "exchanges", "saves")),
    (run_layouts, "shared load between", ("missing-barrier", "loads", "stores")),
    (run_descriptor, "no fence", ("async-race", "loads", "stores")),
    (run_descriptor, "store", ("async-race", "overwrites", "stores")),
    (run_descriptor, "shared fence", ("async-race", "loads", "stores")),
]
