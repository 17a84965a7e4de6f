"""`all`, findings as they happen, `explain`, the sanitizers' logs, and a triton-san that is killed."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from triton_san.installation import NATIVE, llvm
from triton_san.report import manual
from triton_san.report.kinds import KINDS

OVERFLOW = "from ctypes import *; c = CDLL(None); c.malloc.restype = c_void_p; memset(c.malloc(8), 0, 9)"


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "triton_san", *arguments], **pipes, text=True)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


_TWO_RUNS = ("all", "--instrument-all")


@pytest.mark.parametrize(("options", "summaries"), [([], 1), (["--instrument-all"], 2)])
def test_all_gives_one_report_of_real_kernels(san, folder, options, summaries):
    """Both tools see the probe's stray store. The division derails a load, which is all that tsan sees of it."""
    (folder / "program.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "from triton_san.cli.probe import probe\n"
        "@triton.jit\n"
        "def divide(p, n):\n"
        "    index = 100 // n  # triton-san: ignore[false-hint]\n"
        "    tl.store(p, tl.load(p + index))\n"
        "probe[(2,)](torch.zeros(2, dtype=torch.int32, device='cuda'))\n"
        "divide[(1,)](torch.zeros(1, device='cuda'), 0)\n"
    )
    run = san("all", *options, "python", "program.py")
    assert (run.status, run.kinds) == (1, ["data-race", "division-by-zero", "out-of-bounds"]), run.err
    assert (run.report["tool"], run.report["launches"], run.report["suppressed"]) == ("asan+tsan", 2, 0)
    assert run.err.count("error[out-of-bounds]") == 1 and run.err.count("\nSUMMARY: ") == summaries
    assert run.report["suppressions"] == {"matched": [], "unmatched": ["ignore[false-hint] at program.py:5 in divide"]}


def test_all_runs_the_command_once(san, folder):
    run = san("all", "sh", "-c", "echo ran >> log; exit 7")
    assert (run.status, (folder / "log").read_text(), run.report["tool"]) == (7, "ran\n", "asan+tsan")


def test_two_runs_count_a_shared_fault_once_and_repeat_the_input(san, folder):
    code = "import pretend, sys; pretend.launch('assertion', 'false-hint'); print(len(sys.stdin.read()))"
    run = san(*_TWO_RUNS, "--disable", "false-hint", "python", "-c", code, input="x" * 300_000)
    assert (run.out, run.report["findings"][0]["count"], run.report["suppressed"]) == ("300000\n" * 2, 1, 1)
    (folder / "input").write_text("line\n")
    with (folder / "input").open() as file:
        assert san(*_TWO_RUNS, "cat", stdin=file).out == "line\n" * 2


def test_two_runs_give_the_first_failure_and_stop_if_cut_short(san):
    failed = san(*_TWO_RUNS, "sh", "-c", 'case "$LD_PRELOAD" in *libclang_rt.tsan*) exit 7;; esac')
    assert failed.status == 7 and "under tsan, the command ended with status 7" in failed.err
    halted = san(*_TWO_RUNS, "--halt", "python", "pretend.py", "assertion")
    assert halted.status == 1 and "did not run under tsan" in halted.report["unchecked"][-1]
    assert san(*_TWO_RUNS, "no-such-command").err.count("command not found") == 1


def test_two_runs_keep_the_first_run_s_findings_if_the_second_cannot_start(san, folder):
    shutil.copytree(NATIVE, folder / "native")
    (folder / "native/llvm.txt").write_text(f"{llvm().version}\n{folder}\n")
    (folder / "bin").symlink_to(llvm().prefix / "bin")
    (runtimes := folder / f"lib/clang/{llvm().major}/lib/linux").mkdir(parents=True)
    (runtimes / "libclang_rt.asan-x86_64.so").symlink_to(llvm().sanitizer_runtime("asan"))
    run = san(*_TWO_RUNS, "python", "pretend.py", "assertion", env={"TRITON_SAN_NATIVE": folder / "native"})
    assert (run.status, run.kinds) == (2, ["assertion"]) and "the tsan runtime is missing" in run.err


def test_all_leaves_tsan_out_of_a_dry_run_and_says_so(san):
    run = san("all", "--dry-run", "python", "pretend.py")
    assert (run.status, run.out) == (0, "reached the end\n") and "not checked: races" in run.err


def test_finding_is_shown_while_the_command_runs_and_recalled_at_the_end(folder):
    code = "from pretend import launch; launch('assertion'); input(); launch('assertion', 'false-hint')"
    with start("asan", "python", "-c", code) as process:
        assert process.stderr.readline() == "error[assertion]: a pretended assertion\n"
        process.stdin.write("\n")
        process.stdin.close()
        rest = process.stderr.read()
    assert "error[assertion]" not in rest and rest.count("warning[false-hint]") == 1
    assert "error: pretend.py:7:5 in fill: a pretended assertion (assertion)\n   = happened 2 times\n" in rest
    assert rest.splitlines()[-1].startswith("triton-san asan: 1 error, 1 warning")


def test_log_file_grows_while_the_command_runs(folder):
    log, code = folder / "log", "from pretend import launch; launch('assertion'); input()"
    with start("asan", "--log-file", log, "python", "-c", code) as process:
        wait_until(lambda: log.exists() and "error[assertion]" in log.read_text())
        _, err = process.communicate("\n")
    assert len(err.splitlines()) == 1 and log.read_text().count("error[assertion]") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_command_does_not_outlive_a_killed_triton_san(folder, number):
    """One child has lost its parent and its session, and ignores SIGTERM."""
    stubborn = "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 500' &)"
    script = f"echo $TRITON_SAN_SETTINGS; {stubborn}; sleep 500 & echo $!; echo $$; wait"
    with start("asan", "sh", "-c", script) as process:
        directory = Path(json.loads(process.stdout.readline())["run_directory"])
        assert all(int(process.stdout.readline()) for _ in range(3))
        process.send_signal(number)
        process.communicate(timeout=300)  # the pipes close when the last of them has ended
    wait_until(lambda: not directory.exists())


def test_explain_prints_each_kind_s_section(san):
    for name in KINDS:
        assert f"\n## {name}\n" in manual._MANUAL.read_text("utf-8")
    run = san("explain", "Data_Race", report=False)
    assert run.status == 0 and "error[data-race]" in run.out and len(re.findall("^## ", run.out, re.MULTILINE)) == 1
    assert "the kinds are" in san("explain", "races", report=False).err
    assert len(san("explain", report=False).out.splitlines()) == len(KINDS)


def test_user_s_log_path_loses_no_finding_and_sarif_places_it(san, folder):
    run = san("asan", "--sarif", "sarif", "python", "-c", OVERFLOW, env={"ASAN_OPTIONS": "log_path=logs/mine"})
    assert (run.status, run.kinds) == (1, ["sanitizer-report"])
    assert "heap-buffer-overflow" in next(folder.glob("logs/mine.*")).read_text()
    (result,) = json.loads((folder / "sarif").read_text())["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"].startswith("file://") and place["region"]["startLine"] >= 1
    assert san("asan", "true", env={"ASAN_OPTIONS": "log_path=logs/mine"}).kinds == []  # an earlier run's log


def test_race_of_ours_claims_only_its_own_launch_s_reports(san, folder):
    """TSan sees nothing of uninstrumented code, so the earlier reports are written by hand."""
    (folder / "program.py").write_text(
        "import os, faulty, torch, triton, triton.language as tl\n"
        "from triton_san import settings\n"
        "@triton.jit\n"
        "def clean(p):\n"
        "    tl.store(p, 1)\n"
        "def report(module):\n"
        "    with open(f'{settings.current().runtime_log}.by-hand.{os.getpid()}', 'a') as log:\n"
        "        print(f'#0 f ({module}+0x1)\\nSUMMARY: ThreadSanitizer: race in {module}', file=log)\n"
        "report('kernel-a-0.so'), clean[(1,)](torch.zeros(1)), report('host.so'), faulty.launch()\n"
    )
    run = san("tsan", "--instrument-all", "python", "program.py", env={"TSAN_OPTIONS": "log_path=mine"})
    others = [one["message"].split()[-1] for one in run.report["findings"] if one["kind"] == "sanitizer-report"]
    assert others == ["kernel-a-0.so", "host.so"] and "data-race" in run.kinds
    assert any("data race" in log.read_text() for log in folder.glob("mine.*"))


def test_merge_reads_whole_numbers_written_as_floats(san, folder):
    original = san("asan", "python", "pretend.py", "assertion").report
    (folder / "floats").write_text(json.dumps(json.loads(json.dumps(original), parse_int=float)))
    run = san("merge", "floats")
    assert run.status == 1 and json.dumps(run.report) == json.dumps(original | {"merged": True})
    (folder / "halves").write_text(json.dumps(original | {"launches": 1.5}))
    assert "$.launches" in san("merge", "halves", report=False).err
