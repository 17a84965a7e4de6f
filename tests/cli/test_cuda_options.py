"""`--arch` and `--no-cuda`, which need a process of their own."""

import json
import subprocess
import sys

ON_AN_A100 = """
import threading

importer = threading.Thread(target=__import__, args=["torch"])
importer.start()
importer.join()

import torch
import triton

assert torch.ones(1, device="cuda").is_cuda
assert torch.cuda.get_device_capability() == (8, 0) and "A100" in torch.cuda.get_device_name()
assert triton.runtime.driver.active.get_current_target().arch == 80
assert triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"] == 108
"""

WITHOUT_CUDA = """
import torch
import triton
import triton.language as tl

@triton.jit
def copy(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))

def ones_like(x):
    return torch.empty_like(x).fill_(1) + torch.empty(2).zero_()

assert not torch.cuda.is_available() and triton.runtime.driver.active.get_current_target().backend == "cpu"
x = torch.empty(2)
copy[(1,)](x, torch.zeros(2))
assert torch.compile(ones_like, backend="aot_eager", fullgraph=True)(x).tolist() == [1, 1]
assert torch.jit.script(ones_like)(x).tolist() == [1, 1]
"""


def findings_of(source, folder, *options):
    program, report = folder / "program.py", folder / "report.json"
    program.write_text(source)
    command = [sys.executable, "-m", "triton_san", "asan", "--json", report, *options, "python", program]
    result = subprocess.run(command, capture_output=True, text=True)
    assert report.stat().st_size and json.loads(report.read_text())["status"] == 0, result.stderr
    return [finding["kind"] for finding in json.loads(report.read_text())["findings"]]


def test_another_card_with_torch_imported_by_a_thread(tmp_path):
    assert findings_of(ON_AN_A100, tmp_path, "--arch", "sm_80") == []


def test_without_cuda_allocations_are_watched_and_compilers_work(tmp_path):
    assert findings_of(WITHOUT_CUDA, tmp_path, "--no-cuda") == ["uninitialized-value"]
