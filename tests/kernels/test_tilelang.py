"""TileLang's language gives torch's results, and correct kernels are silent."""

import pytest
import tilelang
import tilelang.language as T
import torch
from torch.testing import assert_close

F32, F16, I32 = "float32", "float16", "int32"


@pytest.fixture(autouse=True)
def silent(found):
    torch.manual_seed(0)
    yield
    assert [(finding.kind, finding.message) for finding in found] == []


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


def test_attention_with_symbolic_length():
    length, block, width = T.dynamic("length"), 64, 48
    shape = (2, length, width)

    @T.macro
    def soften(scores, peak, scale, total):
        before, added = T.alloc_fragment((block,), F32), T.alloc_fragment((block,), F32)
        T.copy(peak, before)
        T.reduce_max(scores, peak, dim=1, clear=False)
        for i, j in T.Parallel(block, block):
            scores[i, j] = T.exp(scores[i, j] - peak[i])
        T.reduce_sum(scores, added, dim=1)
        for i in T.Parallel(block):
            scale[i] = T.exp(before[i] - peak[i])
            total[i] = total[i] * scale[i] + added[i]

    @T.prim_func
    def attend(Q: T.Tensor(shape, F16), K: T.Tensor(shape, F16), V: T.Tensor(shape, F16), Out: T.Tensor(shape, F16)):
        with T.Kernel(T.ceildiv(length, block), 2, threads=128) as (row, head):
            q, k, v = (T.alloc_shared((block, width), F16) for _ in range(3))
            scores, weights = T.alloc_fragment((block, block), F32), T.alloc_fragment((block, block), F16)
            out = T.alloc_fragment((block, width), F32)
            peak, scale, total = (T.alloc_fragment((block,), F32) for _ in range(3))
            T.copy(Q[head, row * block : (row + 1) * block, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity(F32))
            for step in T.Pipelined(row + 1, num_stages=1):
                T.copy(K[head, step * block : (step + 1) * block, :], k)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.if_then_else(row * block + i >= step * block + j, 0, -T.infinity(F32))
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                soften(scores, peak, scale, total)
                T.copy(scores, weights)
                for i, j in T.Parallel(block, width):
                    out[i, j] *= scale[i]
                T.copy(V[head, step * block : (step + 1) * block, :], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(block, width):
                Out[head, row * block + i, j] = out[i, j] / total[i]

    kernel = tilelang.compile(attend, out_idx=-1)
    for tokens in (1, 150):
        q, k, v = (normal(2, tokens, width, dtype=torch.half) / 2 for _ in range(3))
        wanted = torch.nn.functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), is_causal=True, scale=1
        )
        assert_close(kernel(q, k, v).float(), wanted, atol=5e-3, rtol=5e-3)


def test_reductions_scans_and_reducers():
    @T.prim_func
    def summarize(X: T.Tensor((32, 64), F32), Rows: T.Tensor((4, 32), F32), Running: T.Tensor((2, 32, 64), F32)):
        with T.Kernel(1, threads=128):
            x, row = T.alloc_fragment((32, 64), F32), T.alloc_fragment((32,), F32)
            shared, scanned = T.alloc_shared((32, 64), F32), T.alloc_shared((32, 64), F32)
            squares, summed = T.alloc_reducer((32,), F32, op="sum"), T.alloc_fragment((32,), F32)
            T.copy(X, x)
            T.copy(X, shared)
            T.reduce_min(x, row, dim=1)
            T.copy(row, Rows[0, :])
            T.reduce_absmax(x, row, dim=1)
            T.copy(row, Rows[1, :])
            T.reduce_sum(x, row, dim=1, clear=False)
            T.copy(row, Rows[2, :])
            T.reducer_init(squares)
            for i, j in T.Parallel(32, 64):
                T.reducer_update(squares[i], shared[i, j] * shared[i, j])
            T.finalize_reducer(squares, summed)
            T.copy(summed, Rows[3, :])
            T.cumsum(shared, scanned, dim=1, reverse=True)
            T.copy(scanned, Running[0, :, :])
            T.cummax(shared, dim=0)
            T.copy(shared, Running[1, :, :])

    x = normal(32, 64) + 4
    rows, running = tilelang.compile(summarize, out_idx=[1, 2])(x)
    assert_close(rows, torch.stack([x.amin(1), x.abs().amax(1), x.abs().amax(1) + x.sum(1), x.square().sum(1)]))
    assert_close(running, torch.stack([x.flip(1).cumsum(1).flip(1), x.cummax(0).values]))


def test_threads_diverge_and_loop():
    @T.prim_func
    def walk(X: T.Tensor((96,), I32), Y: T.Tensor((4, 96), I32)):
        with T.Kernel(1, threads=96):
            thread = T.get_thread_binding()
            number, steps, odd = T.alloc_var(I32), T.alloc_var(I32), T.alloc_var(I32)
            counts = T.alloc_local((3,), I32)
            number = X[thread]
            while number != 1:
                if steps == 20:
                    break
                steps += 1
                if number % 2 == 0:
                    number = number // 2
                    continue
                number = 3 * number + 1
                odd += 1
            T.clear(counts)
            for i in T.serial(thread):
                counts[i % 3] += i
            Y[0, thread] = steps
            Y[1, thread] = odd
            Y[2, thread] = counts[1]
            Y[3, thread] = (thread - 50) // 7 * 100 + (thread - 50) % 7

    def expected(thread):
        number, steps, odd = thread + 1, 0, 0
        while number != 1 and steps < 20:
            number, steps, odd = number // 2 if number % 2 == 0 else 3 * number + 1, steps + 1, odd + number % 2
        return [steps, odd, sum(range(1, thread, 3)), (thread - 50) // 7 * 100 + (thread - 50) % 7]

    y = tilelang.compile(walk, out_idx=1)(torch.arange(1, 97, dtype=torch.int32, device="cuda"))
    assert y.T.tolist() == list(map(expected, range(96)))


def test_shuffles_votes_and_a_tree_in_shared_memory():
    @T.prim_func
    def exchange(X: T.Tensor((64,), I32), Y: T.Tensor((8, 64), I32)):
        with T.Kernel(1, threads=(16, 4)):
            thread = T.get_thread_binding(1) * 16 + T.get_thread_binding(0)
            tree = T.alloc_shared((64,), I32)
            x = X[thread]
            Y[0, thread] = T.shfl_xor(x, 5)
            Y[1, thread] = T.shfl_down(x, 3, width=8)
            Y[2, thread] = T.shfl_up(x, 2)
            Y[3, thread] = T.shfl_sync(x, 7)
            Y[4, thread] = T.warp_reduce_max(x)
            Y[5, thread] = T.popcount(T.cast(T.ballot(x > 50), "uint32"))
            Y[6, thread] = T.syncthreads_count(x > 50)
            tree[thread] = x
            for level in T.serial(6):
                T.sync_threads()
                if thread < (32 >> level):
                    tree[thread] += tree[thread + (32 >> level)]
            T.sync_threads()
            Y[7, thread] = tree[0]

    x, i = torch.randint(100, (64,), dtype=torch.int32, device="cuda"), torch.arange(64, device="cuda")
    warps = x.view(2, 32)
    wanted = [x[i ^ 5], x[torch.where(i % 8 < 5, i + 3, i)], x[torch.where(i % 32 >= 2, i - 2, i)], x[i // 32 * 32 + 7]]
    wanted += [warps.amax(1)[i // 32], (warps > 50).sum(1)[i // 32], (x > 50).sum().expand(64), x.sum().expand(64)]
    assert tilelang.compile(exchange, out_idx=1)(x).tolist() == [row.tolist() for row in wanted]


def test_atomics_and_a_barrier_across_the_grid():
    @T.prim_func
    def tally(
        X: T.Tensor((3, 64), F32), Bins: T.Tensor((10,), I32), Most: T.Tensor((64,), F32), Y: T.Tensor((3, 2), I32)
    ):
        with T.Kernel(3, threads=64) as row:
            thread = T.get_thread_binding()
            bins, tickets = T.alloc_shared((10,), I32), T.alloc_shared((1,), I32)
            T.clear(bins)
            T.clear(tickets)
            T.sync_threads()
            T.atomic_add(bins[T.min(T.cast(T.abs(X[row, thread]) * 4, I32), 9)], 1)
            if T.atomic_add(tickets[0], 1, return_prev=True) == 63:
                Y[row, 0] = 1
            T.sync_threads()
            T.atomic_add(Bins, bins)
            T.atomic_max(Most[thread], X[row, thread])
            T.sync_grid()
            if thread == 0:
                Y[row, 1] = Bins[0]

    x, bins, most = normal(3, 64), torch.zeros(10, dtype=torch.int32, device="cuda"), normal(64) - 9
    y = tilelang.compile(tally, out_idx=3)(x, bins, most)
    assert bins.tolist() == (x.abs() * 4).int().clamp(max=9).flatten().bincount(minlength=10).tolist()
    assert y.tolist() == [[1, bins[0].item()]] * 3 and torch.equal(most, x.amax(0))


def test_views_slices_and_variables_in_parallel_loops():
    @T.prim_func
    def rearrange(X: T.Tensor((12, 20), F32), Y: T.Tensor((3, 240), F32), Halves: T.Tensor((480,), "int16")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            tile, turned = T.alloc_shared((12, 20), F32), T.alloc_shared((20, 12), F32)
            clipped, share, four = T.alloc_var(F32), T.alloc_var(F32), T.alloc_local((4,), F32)
            for row in T.serial(12):
                T.copy(X[row, :], tile[row, :])
            T.transpose(tile, turned)
            T.copy(T.reshape(turned, (240,)), Y[0, :])
            T.copy(T.view(tile, (480,), "int16"), Halves)
            for i, j in T.Parallel(12, 20):
                clipped = tile[i, j]
                if clipped < 0:
                    clipped = 0
                Y[1, i * 20 + j] = clipped
            for i in T.Parallel(12):
                share += tile[i, -1]
            four[0:4] = X[0, 0:4]
            T.copy(X[1, 2:4], four[2:4])
            T.fill(Y[2, 32:64], 0)
            Y[2, thread] = T.warp_reduce_sum(share) + four[1] + four[3]

    x = normal(12, 20)
    y, halves = tilelang.compile(rearrange, out_idx=[1, 2])(x)
    assert torch.equal(y[:2], torch.stack([x.T.flatten(), x.relu().flatten()]))
    assert torch.equal(halves, x.view(torch.int16).flatten())
    assert_close(y[2, :32], (x[:, -1].sum() + x[0, 1] + x[1, 3]).expand(32))


MATH = {
    T.exp: torch.exp,
    T.exp2: torch.exp2,
    T.log: torch.log,
    T.log1p: torch.log1p,
    T.tanh: torch.tanh,
    T.erf: torch.erf,
    T.rsqrt: torch.rsqrt,
    T.sigmoid: torch.sigmoid,
    T.round: torch.round,
    T.floor: torch.floor,
    (lambda x: T.pow(x, 3)): lambda x: x**3,
    (lambda x: T.pow(T.cast(x, F32), T.cast(x, F32))): lambda x: x**x,
    (lambda x: T.ieee_fmaf(x, x, x)): lambda x: x * x + x,
    T.ieee_frcp: torch.reciprocal,
    T.ieee_frsqrt: torch.rsqrt,
}


@pytest.mark.only("asan")
@pytest.mark.parametrize(("dtype", "arch"), [(F32, "sm_90"), (F16, "sm_80"), ("bfloat16", "sm_75")])
def test_math(dtype, arch):
    @T.macro
    def each(X, Y, functions):
        if functions:
            for i in T.Parallel(50):
                Y[len(MATH) - len(functions), i] = functions[0](X[i])
            each(X, Y, functions[1:])

    @T.prim_func
    def apply(X: T.Tensor((50,), dtype), Y: T.Tensor((len(MATH), 50), dtype)):
        with T.Kernel(1, threads=64):
            each(X, Y, list(MATH))

    x = (torch.rand(50, device="cuda") * 3 + 0.1).to(getattr(torch, dtype))
    y = tilelang.compile(apply, out_idx=1, target={"kind": "cuda", "arch": arch})(x)
    assert_close(y, torch.stack([function(x.double()) for function in MATH.values()]).to(x.dtype))


@pytest.mark.only("asan")
def test_directed_rounding():
    @T.macro
    def rounded(A, B, Y, number, mode):
        for i in T.Parallel(64):
            Y[number, 0, i] = T.ieee_mul(A[i], B[i], mode)
            Y[number, 1, i] = T.ieee_fdiv(A[i], B[i], mode)
            Y[number, 2, i] = T.ieee_fmaf(A[i], B[i], A[i], mode)
            Y[number, 3, i] = T.ieee_fsqrt(T.abs(A[i]), mode)

    @T.prim_func
    def all_modes(A: T.Tensor((64,), F32), B: T.Tensor((64,), F32), Y: T.Tensor((3, 4, 64), F32)):
        with T.Kernel(1, threads=64):
            rounded(A, B, Y, 0, "rd")
            rounded(A, B, Y, 1, "ru")
            rounded(A, B, Y, 2, "rz")

    a, b = normal(64), normal(64)
    down, up, to_zero = tilelang.compile(all_modes, out_idx=2)(a, b)
    a, b = a.double(), b.double()
    exact = torch.stack([a * b, a / b, a * b + a, a.abs().sqrt()])
    assert (down < exact).all() and (exact < up).all() and torch.equal(down.nextafter(down + 1), up)
    assert torch.equal(to_zero, torch.where(exact > 0, down, up))


def test_two_kernels_share_a_workspace_in_the_eager_style():
    @tilelang.jit
    def doubled_then_reversed(X, shift: T.float32):
        count = T.dynamic("count")
        X: T.Tensor[[count], F32]
        Y = T.empty((count + 1,), F32)
        doubled = T.empty((count,), F32)
        with T.Kernel(T.ceildiv(count, 64), threads=64) as block:
            for i in T.Parallel(64):
                doubled[block * 64 + i] = X[block * 64 + i] * 2
        with T.Kernel(1, threads=32):
            for i in T.Parallel(count + 1):
                Y[i] = doubled[count - 1 - i] + shift
        return Y, doubled

    x = normal(100)
    assert_close(doubled_then_reversed(x, 0.5)[0], torch.cat([2 * x.flip(0), x[:1] * 0]) + 0.5)


@pytest.mark.only("asan")
def test_tensor_core_instructions_by_hand():
    @T.prim_func
    def product(A: T.Tensor((16, 16), F16), B: T.Tensor((16, 8), F16), C: T.Tensor((16, 8), F32)):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            left, right = T.alloc_shared((16, 16), F16), T.alloc_shared((16, 8), F16)
            a, b, c = T.alloc_local((8,), F16), T.alloc_local((4,), F16), T.alloc_local((4,), F32)
            row, column = lane % 16, lane // 16 * 8
            T.ptx_cp_async(T.access_ptr(left[row, column], "w", 8), T.access_ptr(A[row, column], "r", 8), 8)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(B, right)
            T.clear(c)
            T.ptx_ldmatrix(T.bool(False), 4, T.access_ptr(left[row, column], "r", 8), T.access_ptr(a[0], "w", 8))
            T.ptx_ldmatrix(T.bool(True), 2, T.access_ptr(right[row, 0], "r", 8), T.access_ptr(b[0], "w", 4))
            T.ptx_mma(F32, "m16n8k16", "row", "col", "fp16", "fp16", "fp32", a.data, 0, b.data, 0, c.data, 0, False)
            for i in T.serial(4):
                C[lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2] = c[i]

    a, b = normal(16, 16, dtype=torch.half), normal(16, 8, dtype=torch.half)
    assert_close(tilelang.compile(product, out_idx=2)(a, b), a.float() @ b.float())
