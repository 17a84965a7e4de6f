"""The property tests again with the shortcuts off, and the same findings however programs are scheduled."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

KERNELS = Path(__file__).parent.parent / "kernels"


def triton_san(tmp_path, *arguments):
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "triton_san", arguments[0], "--json", report, *arguments[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, json.loads(report.read_text())


@pytest.mark.parametrize(("tool", "tests"), [("asan", "test_bounds_property.py"), ("tsan", "test_race_property.py")])
def test_models_agree_with_instrument_all(tool, tests, tmp_path):
    """A fault that the sanitizer sees in an access that we let through would be a finding of its own."""
    options = "--instrument-all", "--seed", "7"
    done, report = triton_san(tmp_path, tool, *options, "python", "-m", "pytest", "-q", KERNELS / tests)
    assert done.returncode == 0, done.stdout + done.stderr
    assert report["findings"] == [] and report["launches"] > 1000


def test_findings_depend_on_neither_threads_nor_seed(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        textwrap.dedent("""
        import torch, triton, triton.language as tl

        @triton.jit
        def overlap(out_ptr):
            pid = tl.program_id(0)
            tl.store(out_ptr + pid * 255 + tl.arange(0, 256), pid)

        @triton.jit
        def queue(next_ptr, order_ptr):
            tl.store(order_ptr + tl.atomic_add(next_ptr, 1), tl.program_id(0))

        overlap[(3000,)](torch.zeros(2990 * 255, dtype=torch.int32))
        for _ in range(2):
            order = torch.zeros(20, dtype=torch.int32)
            queue[(20,)](torch.zeros(1, dtype=torch.int32), order)
            print(order.tolist())
        """)
    )
    runs = [
        triton_san(tmp_path, "tsan", *options, "python", program)
        for options in (["--threads=1"], ["--threads=5", "--seed=3"])
    ]
    plain, shuffled = ([(one["kind"], one["count"], one["sites"]) for one in report["findings"]] for _, report in runs)
    assert plain == shuffled
    assert sorted(kind for kind, *_ in plain) == ["data-race", "out-of-bounds"]

    (natural, _), (seeded, again) = (map(json.loads, done.stdout.splitlines()) for done, _ in runs)
    assert natural == list(range(20)) == sorted(seeded)
    assert natural != seeded == again
