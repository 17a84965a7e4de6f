"""These tests start the triton-san command. Importing torch takes seconds, so most use programs that don't."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def kinds(self):
        return sorted(finding["kind"] for finding in self.report["findings"])

    @property
    def summary(self):
        return self.err.splitlines()[-1]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a copy of the programs."""
    shutil.copytree(Path(__file__).parent / "programs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def san(folder):
    """Runs triton-san. Unless `report` is false, it asks for the JSON and reads it."""

    def run(*arguments, env=None, report=True, **options):
        path = folder / "report.json"
        path.unlink(missing_ok=True)
        arguments = [*arguments[:1], *["--json", path] * report, *arguments[1:]]
        done = subprocess.run(
            [sys.executable, "-m", "triton_san", *arguments],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            **options,
        )
        written = json.loads(path.read_text()) if path.exists() else None
        return Outcome(done.returncode, done.stdout, done.stderr, written)

    return run
