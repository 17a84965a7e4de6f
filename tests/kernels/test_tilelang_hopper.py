"""TileLang's warp specialisation and Hopper's raw instructions. A comment names each line that a finding may have."""

import pytest
import tilelang
import tilelang.language as T
import torch
from test_hopper import summarize

F16, F32 = "float16", "float32"


def product(fault):
    @T.prim_func
    def kernel(A: T.Tensor((64, 320), F16), B: T.Tensor((320, 64), F16), C: T.Tensor((64, 64), F32)):
        with T.Kernel(1, threads=256):
            left, right = T.alloc_shared((2, 64, 64), F16), T.alloc_shared((2, 64, 64), F16)
            total, staged = T.alloc_fragment((64, 64), F32), T.alloc_shared((64, 64), F32)
            full = T.alloc_barrier([128, 128])
            empty = T.alloc_barrier([256 if fault == "count" else 128] * 2)
            with T.ws(0):
                T.clear(total)
            if T.get_thread_binding() >= 128:
                for step in T.serial(5):
                    first = step * 64
                    T.barrier_wait(empty[step % 2], (step // 2 + 1) % 2)  # producer waits
                    T.tma_copy(A[:, first : first + 64], left[step % 2, :, :], barrier=full[step % 2])  # fills
                    T.tma_copy(B[first : first + 64, :], right[step % 2, :, :], barrier=full[step % 2])  # fills
                    T.barrier_arrive(full[step % 2])
            else:
                for step in T.serial(5):
                    T.barrier_wait(full[step % 2], step // 2 % 2)  # consumer waits
                    T.wgmma_gemm(left[step % 2, :, :], right[step % 2, :, :], total)  # multiplies
                    T.wait_wgmma(1 if fault == "product pending" else 0)
                    T.barrier_arrive(empty[step % 2])
            with T.ws(0):
                T.copy(total, staged)  # stages
                T.tma_copy(staged, C)
                T.tma_store_wait(0)

    return kernel


@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("", set()),
        pytest.param(
            "product pending",
            {("async-race", "fills", "multiplies"), ("async-race", "multiplies", "stages")},
            marks=pytest.mark.only("asan"),
        ),
        pytest.param("count", {("deadlock", "consumer waits", "producer waits")}, marks=pytest.mark.only("tsan")),
    ],
)
def test_ring_of_tma_copies_and_products(fault, findings, found):
    a, b = (torch.randint(-4, 5, shape, device="cuda").half() for shape in ((64, 320), (320, 64)))
    c = torch.zeros(64, 64, device="cuda")
    tilelang.compile(product(fault))(a, b, c)
    assert summarize(found) == findings and (fault or torch.equal(c, a.float() @ b.float()))


def handover(fault):
    """The first warpgroup comes first in the text, and waits for the second."""

    @T.prim_func
    def kernel(X: T.Tensor((128,), F32), Y: T.Tensor((128,), F32)):
        with T.Kernel(1, threads=256):
            tile, bias, thread = T.alloc_shared((128,), F32), T.alloc_shared((128,), F32), T.get_thread_binding()
            T.fill(bias, 1)
            if thread < 128:
                T.sync_threads(7, 256)
                Y[thread] = tile[127 - thread] + bias[thread]  # takes
            else:
                if fault == "arrives early":
                    T.named_barrier_arrive(7, 256)
                tile[thread - 128] = X[thread - 128] + bias[255 - thread]  # gives
                if fault != "arrives early":
                    T.named_barrier_arrive(7, 256)

    return kernel


@pytest.mark.only("asan")
@pytest.mark.parametrize("fault", ["", "arrives early"])
def test_named_barrier_between_warpgroups(fault, found):
    x, y = torch.arange(128.0, device="cuda"), torch.zeros(128, device="cuda")
    tilelang.compile(handover(fault))(x, y)
    assert summarize(found) == ({("async-race", "gives", "takes")} if fault else set())
    assert fault or torch.equal(y, x.flip(0) + 2)
    assert not fault or "the partition of threads 128..255 writes it" in [site.label for site in found[0].sites]
