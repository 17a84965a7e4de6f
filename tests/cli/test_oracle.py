"""The property tests again with the shortcuts off, and the same findings however programs are scheduled."""

import json
import textwrap
from pathlib import Path

import pytest

KERNELS = Path(__file__).parent.parent / "kernels"


@pytest.mark.parametrize(("tool", "tests"), [("asan", "test_bounds_property.py"), ("tsan", "test_race_property.py")])
def test_models_agree_with_instrument_all(tool, tests, san):
    """A fault that the sanitizer sees in an access that we let through would be a finding of its own."""
    options = "--instrument-all", "--seed", "7"
    run = san(tool, *options, "python", "-m", "pytest", "-q", KERNELS / tests)
    assert run.status == 0, run.out + run.err
    assert run.kinds == [] and run.report["launches"] > 1000


def test_findings_depend_on_neither_threads_nor_seed(san, folder):
    program = folder / "program.py"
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
    runs = [san("tsan", *options, "python", program) for options in (["--threads=1"], ["--threads=5", "--seed=3"])]
    plain, shuffled = ([(one["kind"], one["count"], one["sites"]) for one in run.report["findings"]] for run in runs)
    assert plain == shuffled
    assert sorted(kind for kind, *_ in plain) == ["data-race", "out-of-bounds"]

    (natural, _), (seeded, again) = (map(json.loads, run.out.splitlines()) for run in runs)
    assert natural == list(range(20)) == sorted(seeded)
    assert natural != seeded == again


def test_programs_that_use_atomics_share_the_cores_and_repeat(san):
    program = Path(__file__).parent / "programs" / "tickets.py"
    runs = [san("asan", f"--threads={threads}", "python", program) for threads in (1, 3)]
    (alone, threads), (shared, more_threads) = (json.loads(run.out) for run in runs)
    assert alone == shared and len(set(alone[0])) > 1 and more_threads == threads + 2
    assert runs[0].report["findings"][0]["sites"] == runs[1].report["findings"][0]["sites"]


def test_repeats_of_a_fault_are_all_counted(san):
    run = san("asan", "python", "repeats.py")
    assert "Traceback" not in run.err
    assert [(one["kind"], one["count"]) for one in run.report["findings"]] == [
        ("out-of-bounds", 12),
        ("use-after-free", 2),
    ]
