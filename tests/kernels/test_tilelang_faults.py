"""Faults in TileLang kernels, each with a correct twin. A `# finding:` comment marks each faulty line."""

import linecache

import pytest
import tilelang
import tilelang.language as T
import torch

import triton_san

F32 = "float32"
NO_BARRIERS = {"tl.disable_thread_storage_sync": True}
NO_GUARDS = {"tl.disable_safe_memory_legalize": True}

FAULTS = []


def fault(tool, options=None, threads=128, blocks=1):
    """The function is the body of a kernel that reads X and writes Y."""

    def declare(body):
        marks = [pytest.mark.only(tool)]
        FAULTS.append(pytest.param(body, options, threads, blocks, id=body.__name__, marks=marks))

    return declare


@fault("asan")
def fragment_index_from_data(X, Y, fixed):
    table = T.alloc_shared((4, 24), F32)
    T.fill(table, 1)
    for i in T.Parallel(128):
        Y[i] = table[1, T.cast(X[i], "int32") % (24 if fixed else 25)]  # finding: out-of-bounds table


@fault("asan")
def local_array_overrun(X, Y, fixed):
    own, thread = T.alloc_local((3,), F32), T.get_thread_binding()
    for i in T.serial(3 if fixed else 4):
        own[i] = X[thread]  # finding: out-of-bounds own
    Y[thread] = own[2]


@fault("asan", NO_GUARDS)
def guards_turned_off(X, Y, fixed):
    for i in T.Parallel(128):
        Y[i] = X[(i + 1) % 128 if fixed else i + 1]  # finding: out-of-bounds X


@fault("asan")
def tail_of_shared_tile_unwritten(X, Y, fixed):
    tile, total = T.alloc_shared((1, 128), F32), T.alloc_fragment((1,), F32)
    for i in T.Parallel(128):
        if i < 100:
            tile[0, i] = X[i]
        elif fixed:
            tile[0, i] = 0
    T.reduce_sum(tile, total)  # finding: uninitialized-value tile
    for i in T.Parallel(128):
        Y[i] = total[0] + T.if_then_else(i < 100, tile[0, i], 0)


@fault("asan")
def accumulator_cleared_a_step_late(X, Y, fixed):
    square, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), F32)
    T.fill(square, 1)
    for step in T.serial(2):
        T.gemm(square, square, total, clear_accum=step == (0 if fixed else 2))  # finding: uninitialized-value total
    T.copy(total[0, :], Y[:64])


@fault("asan")
def division_by_a_count_of_zero(X, Y, fixed):
    counts = T.alloc_fragment((128,), "int32")
    for i in T.Parallel(128):
        counts[i] = 100 // T.max(T.cast(X[i], "int32"), 1 if fixed else 0)  # finding: division-by-zero
    T.copy(counts, Y)


@fault("asan")
def nan_passes_through_shared_memory(X, Y, fixed):
    tile, thread = T.alloc_shared((128,), F32), T.get_thread_binding()
    tile[127 - thread] = X[thread] / (X[thread] + (1 if fixed else 0))  # finding: nan-origin
    Y[thread] = tile[thread]


@fault("asan")
def assertion_in_one_thread(X, Y, fixed):
    thread = T.get_thread_binding()
    if thread < (100 if fixed else 101):
        T.device_assert(X[thread] < 100, "too large")  # finding: assertion


@fault("tsan", NO_BARRIERS)
def barriers_left_to_the_author(X, Y, fixed):
    tile, thread = T.alloc_shared((128,), F32), T.get_thread_binding()
    tile[thread] = X[thread]  # finding: missing-barrier tile
    if fixed:
        T.sync_threads()
    else:
        T.sync_warp()
    Y[thread] = tile[127 - thread]  # finding: missing-barrier tile


@fault("tsan", NO_BARRIERS, threads=32)
def buffer_refilled_while_it_is_read(X, Y, fixed):
    tile, thread = T.alloc_shared((32,), F32), T.get_thread_binding()
    for step in T.serial(4):
        tile[thread] = X[step * 32 + thread]  # finding: missing-barrier tile
        T.sync_warp()
        Y[step * 32 + thread] = tile[31 - thread]  # finding: missing-barrier tile
        if fixed:
            T.sync_warp()


@fault("tsan")
def shift_in_place_within_one_statement(X, Y, fixed):
    tile, thread = T.alloc_shared((128,), F32), T.get_thread_binding()
    tile[thread] = X[thread]
    if fixed:
        neighbour = T.alloc_var(F32)
        neighbour = tile[(thread + 1) % 128]
        tile[thread] = neighbour
    else:
        tile[thread] = tile[(thread + 1) % 128]  # finding: missing-barrier tile
    Y[thread] = tile[127 - thread]


@fault("tsan")
def tensor_exchanged_with_no_shared_memory_between(X, Y, fixed):
    tile, thread = T.alloc_shared((128,), F32), T.get_thread_binding()
    X[thread] = 1  # finding: missing-barrier X
    tile[thread] = 2
    Y[thread] = tile[127 - thread if fixed else thread]  # for which TileLang adds a barrier, or doesn't
    Y[thread] += X[127 - thread]  # finding: missing-barrier X


@fault("tsan")
def threads_write_one_element(X, Y, fixed):
    tile, thread = T.alloc_shared((64,), F32), T.get_thread_binding()
    tile[thread // 2] = X[thread // 2 if fixed else thread]  # finding: lane-conflict tile
    Y[thread] = tile[thread // 2]


@fault("tsan", blocks=2)
def blocks_copy_to_one_place(X, Y, fixed):
    block = T.get_block_binding(0)
    T.copy(X[block * 64 : block * 64 + 64], Y[block * (64 if fixed else 63)])  # finding: data-race Y


def run(body, options, threads, blocks, fixed):
    macro = T.macro(body)

    @T.prim_func
    def kernel(X: T.Tensor((128,), F32), Y: T.Tensor((128,), F32)):
        with T.Kernel(blocks, threads=threads):
            macro(X, Y, fixed)

    x = torch.arange(128.0, device="cuda")
    with triton_san.capture(suppress=True) as found:
        tilelang.compile(kernel, pass_configs=options)(x, torch.zeros_like(x))
    return found


@pytest.mark.parametrize(("body", "options", "threads", "blocks"), FAULTS)
def test_fault_is_found_on_its_line_and_its_twin_is_silent(body, options, threads, blocks):
    assert run(body, options, threads, blocks, fixed=True) == []
    (finding,) = run(body, options, threads, blocks, fixed=False)
    for site in finding.sites if finding.kind in ("missing-barrier", "data-race") else finding.sites[:1]:
        inner, outer = site.stack
        marked = linecache.getline(inner.file, inner.line).partition("# finding: ")[2].split()
        assert marked in ([finding.kind, site.argument], [finding.kind])
        assert (inner.function, outer.function, outer.source.strip()) == (body.__name__, "kernel", "macro(X, Y, fixed)")
