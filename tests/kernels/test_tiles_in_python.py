"""`triton_san.trace`, `print` and `breakpoint` in kernels."""

import bdb
import io
import pdb
import re
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import triton_san

pytestmark = pytest.mark.only("asan")


@triton.jit
def scale(x, by):
    doubled = x * 2
    return doubled * by


@triton.jit
def larger(a, b):
    most = tl.maximum(a, b)
    return most


@triton.jit
def accumulate(x_ptr, out_ptr, n, steps, BLOCK: tl.constexpr, STOP: tl.constexpr = -1):
    pid = tl.program_id(0)
    offsets = pid * BLOCK + tl.arange(0, BLOCK)
    mask, pointers = offsets < n, x_ptr + offsets
    x = tl.load(pointers, mask=mask, other=0)
    total = tl.zeros((BLOCK,), tl.float32)
    if pid == STOP:
        breakpoint()
    for step in range(steps, 0, -1):
        total += scale(x, step)
    unused = tl.reduce(total, 0, larger)  # noqa: F841
    tl.store(out_ptr + offsets, total, mask=mask)


def launch(**options):
    x, out = torch.arange(7, dtype=torch.bfloat16, device="cuda"), torch.zeros(7, device="cuda")
    accumulate[(2,)](x, out, 7, 2, BLOCK=4, **options)
    return x, out


def lists(tensors):
    return [tensor.tolist() for tensor in tensors]


def test_trace_gives_every_value_of_every_variable():
    with triton_san.trace(program=(1, 0, 0)) as launches:
        x, out = launch()
        with triton_san.trace(5) as beyond_the_grid:
            launch()
    launch()
    (seen,) = launches
    assert beyond_the_grid == [{}] and out.tolist() == [6 * number for number in range(7)]
    assert lists(seen["total"]) == [[0, 0, 0, 0], [16, 20, 24, 0], [24, 30, 36, 0]]
    assert [lists(seen[name]) for name in ("step", "scale.by", "BLOCK", "unused")] == [[2, 1], [2, 1], [4], [36]]
    assert lists(seen["mask"]) == [[True, True, True, False]] and lists(seen["pointers"]) == [[4, 5, 6, 7]]
    assert seen["x_ptr"][0] is x and seen["x"][0].dtype == torch.bfloat16
    torch.testing.assert_close(seen["x"][0][:3], x[4:])


def test_a_traced_launch_is_checked_and_its_trials_are_not_listed(found):
    @triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 2})], key=[])
    @triton.jit
    def fill(out_ptr, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK).to(tl.uint8)
        tl.store(out_ptr + offsets, 1.0)

    with triton_san.trace() as launches:
        fill[(1,)](torch.zeros(3, device="cuda"))
    assert [lists(seen["offsets"]) for seen in launches] == [[[0, 1, 2, 3]]]
    assert [finding.kind for finding in found] == ["out-of-bounds"]


def test_trace_reads_gluon():
    @gluon.jit
    def count(out_ptr):
        offsets = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
        gl.store(out_ptr + offsets, offsets)

    with triton_san.trace() as launches:
        count[(1,)](torch.zeros(128, dtype=torch.int32, device="cuda"))
    assert lists(launches[0]["offsets"]) == [list(range(128))]


@pytest.mark.parametrize("program", [(0, 0, 0, 0), (-1,), ()])
def test_trace_refuses_what_is_no_program(program):
    with pytest.raises(ValueError, match="one to three numbers"), triton_san.trace(program):
        pass


def test_print_shows_tiles_as_torch_does(capsys):
    @triton.jit
    def show(x_ptr, NAME: tl.constexpr):
        pid = tl.program_id(0)
        x = tl.load(x_ptr + pid * 4 + tl.arange(0, 2)[:, None] * 2 + tl.arange(0, 2)[None, :])
        print(x)
        print(f"{NAME} {pid}: {tl.sum(x):.1f}", x.shape, x.dtype, x[1, :1], x.handle.data.tolist(), sep="|")
        root = tl.sqrt(x - 1)  # a NaN, for which the program is replayed
        tl.store(x_ptr + pid * 4, tl.sum(root))

    with triton_san.capture(suppress=True):
        show[(2,)](torch.arange(8.0, device="cuda"), "tile")
    first, second = torch.arange(8.0).reshape(2, 2, 2)
    assert capsys.readouterr().out == (
        f"{first}\ntile 0: 6.0|(2, 2)|fp32|tensor([2.])|[[0.0, 1.0], [2.0, 3.0]]\n"
        f"{second}\ntile 1: 22.0|(2, 2)|fp32|tensor([6.])|[[4.0, 5.0], [6.0, 7.0]]\n"
    )


@pytest.fixture
def debugger(monkeypatch):
    """Has `breakpoint()` start a pdb that takes the given commands. Returns what it shows."""

    def start(*commands):
        shown = io.StringIO()
        session = pdb.Pdb(stdin=io.StringIO("\n".join([*commands, ""])), stdout=shown, nosigint=True, readrc=False)
        session.prompt = ""
        monkeypatch.setattr(sys, "breakpointhook", session.set_trace)
        return shown

    before = sys.gettrace()
    yield start
    bdb.Breakpoint.clearBreakpoints()
    sys.settrace(before)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="pdb then stops on the line of the breakpoint itself")
def test_pdb_steps_through_a_loop_and_a_helper(debugger):
    shown = debugger(
        *("p pid, BLOCK, x", "next", "step", "next", "next", "p doubled, by", "up", "p step", "down", "return"),
        *("next", "p total", "next", "next", "p total", f"tbreak {accumulate.starting_line_number + 12}"),
        *("continue", "p out_ptr.tolist()", "next", "p out_ptr.tolist()", "next", "continue"),
    )
    _, out = launch(STOP=1)
    lines = [line for line in shown.getvalue().splitlines() if not re.match("> |Breakpoint|Deleted", line)]
    assert [re.sub(r", d(evice|type)=[^),]*", "", line) for line in lines] == [
        "-> for step in range(steps, 0, -1):",
        "(tensor(1), 4, tensor([4., 5., 6., 0.]))",
        "-> total += scale(x, step)",
        "--Call--",
        "-> def scale(x, by):",
        "-> doubled = x * 2",
        "-> return doubled * by",
        "(tensor([ 8., 10., 12.,  0.]), tensor(2))",
        "-> total += scale(x, step)",
        "tensor(2)",
        "-> return doubled * by",
        "--Return--",
        "-> return doubled * by",
        "-> for step in range(steps, 0, -1):",
        "tensor([16., 20., 24.,  0.])",
        "-> total += scale(x, step)",
        "-> for step in range(steps, 0, -1):",
        "tensor([24., 30., 36.,  0.])",
        "-> tl.store(out_ptr + offsets, total, mask=mask)",
        "[0.0, 6.0, 12.0, 18.0, 0.0, 0.0, 0.0]",
        "--Return--",
        "-> tl.store(out_ptr + offsets, total, mask=mask)",
        "[0.0, 6.0, 12.0, 18.0, 24.0, 30.0, 36.0]",
        "-> return x, out",
    ]
    assert out.tolist() == [6 * number for number in range(7)]


def test_quitting_the_debugger_ends_the_launch_and_the_next_one_runs(debugger, monkeypatch):
    monkeypatch.setattr("triton_san.report.recorder.recorder.note_unchecked", (unchecked := []).append)
    shown = debugger("launch()", "quit")
    with pytest.raises(bdb.BdbQuit):
        launch(STOP=0)
    assert "can't be launched while another is stopped" in shown.getvalue() and "was interrupted" in unchecked[0]
    assert launch()[1].sum() == 126


def test_programs_that_wait_for_each_other_each_get_their_frames(monkeypatch):
    @triton.jit
    def relay(flag_ptr):
        pid = tl.program_id(0)
        while tl.atomic_add(flag_ptr, 0) != 2 - pid:
            pass
        breakpoint()
        tl.atomic_add(flag_ptr, 1)

    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(int(sys._getframe(1).f_locals["pid"])))
    relay[(3,)](torch.zeros(1, dtype=torch.int32, device="cuda"))
    assert stops == [2, 1, 0]


def note(seen, value):
    seen_by_helpers.append((seen, value.tolist()))


seen_by_helpers = []


def test_a_program_for_the_interpreter_runs_as_it_is(monkeypatch, found):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(pdb, "set_trace", lambda: seen_by_helpers.append(sys._getframe(1).f_code.co_name))

    @triton.jit
    def copy(x_ptr, out_ptr):
        offsets = tl.arange(0, 4)
        note("offsets", offsets)
        import pdb

        pdb.set_trace()
        tl.store(out_ptr + offsets, tl.load(x_ptr + offsets))

    copy[(1,)](torch.ones(3), torch.zeros(4))
    assert seen_by_helpers == [("offsets", [0, 1, 2, 3]), "copy"]
    assert [finding.kind for finding in found] == ["out-of-bounds"]
