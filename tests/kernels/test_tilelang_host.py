"""What surrounds a TileLang kernel: its arguments, the autotuner, the profiler, marks and refusals."""

import subprocess
import sys
from dataclasses import replace

import pytest
import tilelang
import tilelang.language as T
import tilelang.testing
import torch

from triton_san import settings
from triton_san.host import patches
from triton_san.ir.core import UnsupportedError
from triton_san.launch import coverage
from triton_san.report.recorder import recorder

pytestmark = pytest.mark.only("asan")


def doubling(block=64, spare=0):
    @T.prim_func
    def double(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(128 // block, threads=32) as number:
            tile = T.alloc_shared((64,), "float32")
            for i in T.Parallel(block):
                tile[i + spare] = 2 * X[number * block + i]
            if number > 9:
                T.clear(tile)
            T.copy(tile[spare : spare + block], Y[number * block : (number + 1) * block])

    return double


@pytest.fixture(scope="module")
def kernel():
    return tilelang.compile(doubling(), out_idx=1, target="cuda")


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(recorder, "note_unchecked", (notes := []).append)
    return notes


def test_every_target_exists():
    ours = [patch for patch in patches.all_patches() if patch.target.startswith(("tilelang", "tvm"))]
    assert ours and [patch.target for patch in ours if not patch.locate()] == []


def test_nothing_imports_tilelang_for_a_program_that_does_not():
    program = "import sys, triton_san.checks, triton_san.host.tilelang.patches; sys.exit('tilelang' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
def test_marks_let_a_test_run():
    def is_skipped(major):
        @tilelang.testing.requires_cuda_compute_version_ge(major)
        def test():
            pass

        return any(mark.args[0] for mark in test.pytestmark if mark.name == "skipif")

    assert not is_skipped(8) and is_skipped(10)


def test_profiler_compares_and_times_once(kernel):
    profiler = kernel.get_profiler()
    profiler.assert_allclose(lambda x: 2 * x)
    with pytest.raises(AssertionError):
        profiler.assert_allclose(lambda x: 3 * x + 1)
    calls = []
    assert profiler.do_bench(calls.append) > 0 and len(calls) == 1
    assert "__global__" in kernel.get_kernel_source()


def test_coverage_leaves_out_a_branch_that_never_ran(kernel):
    with coverage.watching() as reached:
        kernel(torch.ones(128, device="cuda"))
    first = doubling.__code__.co_firstlineno
    assert {line - first for _, line in reached.lines} == {3, 5, 6, 7, 9}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(127, device="cuda"), r"input X shape\[0\] .* expected 128, but got 127"),
        (lambda: torch.ones(1, 128, device="cuda"), "input X ndim mismatch"),
        (lambda: torch.ones(256, device="cuda")[::2], r"input X strides\[0\]"),
        (lambda: torch.ones(128, device="cuda").half(), "input X dtype mismatch, expected float32"),
        (lambda: torch.ones(128), "input X device_type mismatch"),
        (lambda: None, "non-NULL"),
    ],
)
def test_arguments_are_checked(kernel, make, message):
    with pytest.raises(RuntimeError, match=message):
        kernel(make())


def test_autotuner_checks_every_config_and_chooses_the_first(found, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for its log
    configs = [{"block": 32, "spare": 0}, {"block": 64, "spare": 1}]
    tuner = tilelang.autotuner.AutoTuner.from_kernel(doubling, configs).set_compile_args(out_idx=[1])
    assert tuner.run().config == configs[0]
    assert [(finding.kind, finding.config) for finding in found] == [("out-of-bounds", "block=64, spare=1")]


def test_assertion_has_its_own_line(found):
    @T.prim_func
    def insist(X: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            assert X[0] > 0, "positive"

    tilelang.compile(insist)(torch.zeros(1, dtype=torch.int32, device="cuda"))
    assert [finding.sites[0].stack[0].source.strip() for finding in found] == ['assert X[0] > 0, "positive"']


def test_external_code_is_refused_by_name_and_line(unchecked):
    @T.prim_func
    def foreign(X: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=32):
            X[0] = T.call_extern("float32", "my_function", X[0])

    line = sys._getframe().f_lineno - 2
    with pytest.raises(UnsupportedError, match=rf"`my_function`\n  at .*:{line}:13 in foreign"):
        tilelang.compile(foreign)(torch.ones(1, device="cuda"))
    assert len(unchecked) == 1 and f":{line}:13" in unchecked[0]


def test_another_version_is_refused(unchecked, monkeypatch):
    monkeypatch.setattr(tilelang, "__version__", "0.1.17")
    with pytest.raises(UnsupportedError, match=r"TileLang 0\.1\.17"):
        tilelang.compile(doubling())
    assert "TileLang 0.1.17" in unchecked[0]


def test_fit_counts_shared_memory_for_each_card(found, unchecked, monkeypatch):
    @T.prim_func
    def staged(X: T.Tensor((256, 128), "float32"), Y: T.Tensor((256, 128), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((256, 128), "float32")
            T.copy(X, tile)
            T.copy(tile, Y)

    chosen = replace(settings.current(), fit=(86, 90))
    monkeypatch.setattr(settings, "current", lambda: chosen)
    tilelang.compile(staged, out_idx=1)(torch.ones(256, 128, device="cuda"))
    (finding,) = found
    words = " ".join([finding.message, *finding.notes]).replace(",", "")
    assert finding.kind == "launch-limit" and "sm_86" in words and "131072" in words and unchecked == []


def test_the_carver_sees_the_card():
    from tilelang.carver.arch import CUDA

    arch, card = CUDA("cuda"), torch.cuda.get_device_properties(0)
    assert (arch.compute_capability, arch.compute_max_core, arch.warp_size) == ("90", card.multi_processor_count, 32)
