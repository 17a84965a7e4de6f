"""`--eager`, which trades the kernels of torch.compile for speed."""

PROGRAM = """
import sys
import torch, triton, triton.language as tl

@triton.jit
def fill(out_ptr):
    tl.store(out_ptr, 1.0)

@torch.compile
def filled():
    out = torch.empty(1, device="cuda")
    fill[(1,)](out)
    return out + 1

assert filled().item() == 2 and "torch._dynamo" not in sys.modules
"""


def test_own_kernels_are_checked_and_strict_fails_on_the_rest(san, folder):
    (folder / "program.py").write_text(PROGRAM)
    outcome = san("asan", "--eager", "--strict", "python", "program.py")
    assert "Traceback" not in outcome.err and outcome.status == 1
    assert outcome.report["launches"] == 1
    assert outcome.report["unchecked"] == ["the kernels that torch.compile would generate, as --eager was given"]
