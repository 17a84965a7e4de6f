"""A failed comparison explains itself, in a rerun. tests/kernels/test_wide.py has the verdicts."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]

SUITE = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def total(x_ptr, out_ptr, n, TYPE: tl.constexpr):
    acc = tl.zeros((16,), TYPE)
    for row in range(n):
        acc += tl.load(x_ptr + row * 16 + tl.arange(0, 16)).to(TYPE)
    tl.store(out_ptr + tl.arange(0, 16), acc)

@pytest.mark.parametrize("rows, kind", [(512, tl.float32), (511, tl.float32), (512, tl.float16)], ids=["a", "b", "c"])
def test_total(rows, kind):
    with open("runs.txt", "a") as runs:
        runs.write("ran\\n")
    x, out = torch.rand(512, 16, device="cuda"), torch.empty(16, device="cuda")
    total[(1,)](x, out, rows, kind)
    torch.testing.assert_close(out, x.sum(0), rtol=1e-4, atol=0)
"""


def test_the_attention_example_leads_to_its_mask(san):
    run = san("asan", "python", "examples/wrong_result.py", cwd=ROOT, env={"TRITON_SAN_CPU": "baseline"})
    report = run.err[run.err.index("error[wrong-result]") : run.err.index("\ncoverage:")]
    golden = ROOT / "python/triton_san/report/examples/wrong_result.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(report, encoding="utf-8")
    assert run.status == 1 and report == golden.read_text(encoding="utf-8")
    assert "causal[0, 0] = False, from rows[0] = 16, columns[0] = 16, block = 1" in report


def test_failed_tests_are_judged_in_reruns_that_change_no_file(san, folder):
    (folder / "test_total.py").write_text(SUITE)
    (folder / "conftest.py").write_text(
        "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_call():\n    return (yield)\n"
    )
    run = san("asan", "pytest", "-q", "-p", "no:cacheprovider", "test_total.py")
    found = {finding["kind"]: finding["tests"] for finding in run.report["findings"]}
    assert found == {
        "wrong-result": ["test_total.py::test_total[b]"],
        "lost-precision": ["test_total.py::test_total[c]"],
    }
    assert "2 failed, 1 passed" in run.out and (folder / "runs.txt").read_text() == "ran\n" * 3
