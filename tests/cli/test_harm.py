"""No run damages a file of the user's, and none that was cut short looks clean."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from triton_san.cli.main import main

PROGRAMS = Path(__file__).parent / "programs"
# Root becomes an ordinary user who may still read a Python that is installed in root's home.
AS_USER = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)


def checksum(tree):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in tree.rglob("*")}


def test_exploring_as_an_ordinary_user_changes_no_file():
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(PROGRAMS, folder := Path(name, "project"))
        (folder / "tree/folder").mkdir(parents=True)
        for file in ("written", "appended", "renamed", "deleted", "folder/file"):
            (folder / "tree" / file).write_text(file)
        if not os.geteuid():
            subprocess.run(["chown", "-R", "65534", name], check=True)
        before = checksum(folder / "tree")
        command = [sys.executable, "-m", "triton_san", "asan", "--explore", "--json", "report.json", "python", "-m"]
        done = subprocess.run(
            [*AS_USER.split() * (not os.geteuid()), *command, "pytest", "-p", "no:cacheprovider", "meddling.py"],
            cwd=folder,
            env=os.environ
            | {"HOME": name, "TRITON_CACHE_DIR": f"{name}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{name}/inductor"},
            capture_output=True,
            text=True,
        )
        report = json.loads((folder / "report.json").read_text())
        assert checksum(folder / "tree") == before
    files, starts, needs = report["explored"]
    assert {"n=63", "n=65"} <= {*files["tried"]} & {*starts["tried"]}, done.stdout + done.stderr
    assert {finding["kind"] for finding in report["findings"]} == {"out-of-bounds"}
    assert "left_alone" in needs and "such as a thread" in report["unchecked"][0]


def test_dry_run_saves_nothing_hollow_and_says_so(san, folder):
    (folder / "train.py").write_text("""
import numpy, os, subprocess, torch
print("started", file=open("log.txt", "w"))
weight = torch.ones(4096, 1024, device="cuda")
for _ in range(2):
    torch.save(weight, "model.pt")
    weight = torch.load("model.pt", map_location="cuda")
numpy.save("new.npy", weight.cpu().numpy())
print(weight.sum().item() / 2, file=open("loss.txt", "w"))
os.unlink("old.pt")
subprocess.run(["cp", "model.pt", "best.pt"], check=True)
""")
    for name in ("model.pt", "old.pt"):
        (folder / name).write_text("real")
    before = checksum(folder)
    run = san("asan", "--dry-run", "python", "train.py")
    assert (run.status, run.report["unchecked"]) == (0, []), run.err
    assert {path.name for path, state in checksum(folder).items() if before.get(path) != state} == {
        "log.txt",
        "report.json",
    }
    unsaved = {Path(entry["file"]).name: entry["change"] for entry in run.report["unsaved"]}
    assert unsaved == {"model.pt": "changed", "old.pt": "removed"} | dict.fromkeys(
        ["new.npy", "loss.txt", "best.pt"], "made"
    )
    assert "not saved: a real run would have changed model.pt" in run.err


@pytest.mark.parametrize("option", ["--sarif", "--json", "--coverage", "--log-file", "--write-baseline"])
def test_merge_with_its_output_forgotten_spares_the_first_shard(san, folder, option):
    for shard, kind in (("a.json", "assertion"), ("b.json", "false-hint")):
        san("asan", "--json", shard, "python", "pretend.py", kind, report=False)
    before = checksum(folder)
    assert main(["merge", option, "a.json", "b.json"]) == 2 and checksum(folder) == before
    assert [main(["merge", "--json", "all.json", shard]) for shard in ("a.json", "b.json")] == [1, 0]


def test_report_is_not_written_over_the_program(san, folder):
    before = checksum(folder)
    assert san("asan", "--log-file", "pretend.py", "python", report=False).status == 2 and checksum(folder) == before


@pytest.mark.parametrize("ending", ["kill -9 $$", "sh -c 'kill -9 $$'; exit $?", "exit 1"])
def test_shard_that_broke_off_does_not_merge_as_clean(san, folder, ending):
    san("asan", "--json", "shard.json", "sh", "-c", f"python pretend.py; {ending}", report=False)
    assert main(["merge", "--strict", "--sarif", "all.sarif", "shard.json"]) == 1
    assert not json.loads((folder / "all.sarif").read_text())["runs"][0]["invocations"][0]["executionSuccessful"]


def test_shards_of_two_checkouts_have_the_same_findings(san, folder):
    for name in ("one", "two"):
        (folder / name / ".git").mkdir(parents=True)
        shutil.copy("pretend.py", name)
        san("asan", "--json", "shard.json", "python", "pretend.py", "assertion", report=False, cwd=name)
    (finding,) = san("merge", "one/shard.json", "two/shard.json").report["findings"]
    assert finding["count"] == 2


@pytest.mark.parametrize("section", ["explored", "dry_run", "baseline", "suppressions", "unsaved", "set_aside"])
@pytest.mark.parametrize("value", [[{"test": "a"}], 3, {"findings": None}], ids=str)
def test_malformed_section_is_bad_usage(folder, section, value, capsys):
    Path("shard.json").write_text(
        json.dumps({"format": 1, "tool": "asan", "launches": 0, "findings": [], section: value})
    )
    assert main(["merge", "shard.json"]) == 2 and f"`{section}` section is malformed" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
def test_key_with_thousands_of_dots_is_refused(san, folder, line):
    (folder / "pyproject.toml").write_text("[tool.triton-san]\n" + line.format(" . ".join(["a", '"b"'] * 10_000)))
    run = san("asan", "true")
    assert run.status == 2 and "over 64 dotted parts" in run.err
