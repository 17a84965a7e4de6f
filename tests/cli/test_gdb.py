"""Drives a real gdb."""

import os
import shutil
import subprocess
import sys

import pytest

PROGRAM = """\
import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, by):
    doubled = x * 2
    return doubled * by  # in the helper


@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    offsets = pid * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask, other=0)
    x = x.to(tl.float32) + 0.5
    grid = offsets[:, None] * 10 + tl.arange(0, 2)[None, :]
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(n - 4, 0, -1):
        total += scale(x, step)
    best, where = tl.max(total, 0, return_indices=True)
    count = tl.sum(grid)
    tl.store(out_ptr + offsets, total + best + where + count)  # the fault


kernel[(2,)](torch.arange(7, dtype=torch.bfloat16), torch.zeros(7), 7, BLOCK=4)
"""
HELPER, FAULT = (PROGRAM[: PROGRAM.index(mark)].count("\n") + 1 for mark in ("# in the helper", "# the fault"))

# The first lines are those of docs/debugging.md, which spare gdb the symbols of Triton and torch.
SESSION = f"""\
set auto-solib-add off
catch load /kernel-
commands
silent
sharedlibrary /kernel-
continue
end
tbreak prog.py:{HELPER}
break prog.py:{FAULT} if pid == 1
run
print doubled
up
print step
continue
print pid
print offsets
print mask
print grid
print x
print total
print where
print count
print n
print *x_ptr@3
continue
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "prog.py").write_text(PROGRAM)
    (tmp_path / "session").write_text(SESSION)

    def run(*arguments, **variables):
        command = [sys.executable, "-m", "triton_san", *arguments]
        environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "cache")} | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)

    return run


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_breaks_on_lines_and_prints_variables(run):
    gdb = ["gdb", "-nx", "-batch", "-x", "session", "--args"]
    done = run("asan", "--debug", "--threads", "1", *gdb, "python", "prog.py", PATH=os.defpath)
    assert [line.partition(" = ")[2] for line in done.stdout.splitlines() if line.startswith("$")] == [
        "{1, 3, 5, 7}",
        "3",
        "1",
        "{4, 5, 6, 7}",
        "{true, true, true, false}",
        "{{40, 41}, {50, 51}, {60, 61}, {70, 71}}",
        "{4.5, 5.5, 6.5, 0.5}",
        "{54, 66, 78, 6}",
        "2",
        "444",
        "7",
        "{0, 1, 2}",
    ], done.stdout + done.stderr
    assert f"prog.py:{FAULT}:5 in kernel" in done.stderr.partition("SUMMARY: AddressSanitizer")[2]
    assert done.returncode == 1


def test_tritons_own_switch_for_variables_works(run, tmp_path):
    done = run("asan", "--disable", "out-of-bounds", "python", "prog.py", LLVM_EXTRACT_DI_LOCAL_VARIABLES="1")
    assert done.returncode == 0, done.stderr
    (compiled,) = (tmp_path / "cache").rglob("*kernel.so")
    assert b"\0offsets\0" in compiled.read_bytes()
