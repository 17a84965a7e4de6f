"""Child processes, and the ways in which a run can end."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest


@pytest.mark.parametrize("tool, kind, status", [("asan", "out-of-bounds", 1), ("tsan", "data-race", 66)])
def test_every_child_is_checked_however_it_ends(san, folder, tool, kind, status):
    run = san(tool, "python", "family.py", env={"TRITON_CACHE_DIR": folder / "cache"})
    assert (run.status, run.out, run.kinds) == (status, "0 3 -9 -11 0 0\n", [kind]), run.err
    assert run.report["launches"] == 7 and run.report["findings"][0]["count"] % 7 == 0
    assert run.report["unchecked"] == []


@pytest.mark.parametrize("tool, kind", [("asan", "out-of-bounds"), ("tsan", "data-race")])
def test_child_that_outlives_the_command_is_named_and_still_speaks(san, tool, kind):
    run = san(tool, "python", "straggler.py")
    before, _, after = run.err.partition("NOT everything was checked")
    assert (run.status, run.kinds, run.out) == (0, [], "reached the end\n"), run.err
    assert "outlived the command" in before and f"error[{kind}]" in after


def test_process_that_loses_the_runtime_is_not_called_clean(san):
    run = san("tsan", "env", "-u", "LD_PRELOAD", "python", "-E", "faulty.py")
    assert "LD_PRELOAD" in run.report["unchecked"][0] and "NOT everything was checked" in run.summary


def test_python_without_site_is_not_called_clean(san):
    run = san("asan", "--strict", "python", "-S", "-c", "pass")
    assert run.status == 1 and "nothing was checked" in run.summary


def hear_interrupts():
    """A background job inherits a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def read_until(terminal, wanted):
    seen = b""
    deadline = time.monotonic() + 300
    while wanted not in seen:
        assert time.monotonic() < deadline and select.select([terminal], [], [], 300)[0], seen[-1000:]
        seen += os.read(terminal, 4096)
    return seen


def test_terminal_shows_progress_and_ctrl_c_ends_the_kernel(folder):
    terminal, inner = pty.openpty()
    command = ["setsid", "--ctty", sys.executable, "-m", "triton_san", "asan", "--json", "out", "python", "endless.py"]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    with subprocess.Popen(command, **streams, env=env, preexec_fn=hear_interrupts) as process:
        os.close(inner)
        try:
            shown = read_until(terminal, b"triton-san: endless: 1 of 1 programs started")
            os.write(terminal, b"\x03")
            shown += read_until(terminal, b"1 error, 0 warnings")
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    os.close(terminal)
    assert process.returncode == 130 and shown.count(b"KeyboardInterrupt") == 1 and b"\x1b[1;31merror" in shown
    assert b"never launched" not in shown
    assert json.loads((folder / "out").read_text())["findings"][0]["kind"] == "out-of-bounds"
    assert b"at endless.py:12:5 in endless, program (0, 0, 0) stands in this loop" in shown


@pytest.mark.parametrize(
    "send, number", [(os.kill, signal.SIGINT), (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_signal_reaches_the_command_and_the_report_is_written(folder, send, number):
    code = "import pretend, time; pretend.launch('assertion'); print(flush=True); time.sleep(500)"
    with subprocess.Popen(
        [sys.executable, "-m", "triton_san", "asan", "--json", "out", "python", "-c", code],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=hear_interrupts,
    ) as process:
        process.stdout.readline()
        send(process.pid, number)
    assert process.returncode == 128 + number
    assert json.loads((folder / "out").read_text())["findings"][0]["kind"] == "assertion"
