"""Runs the `; RUN:` lines of each .ll file here, with the opt and FileCheck of the LLVM in use."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from triton_san.installation import llvm, native_file

HERE = Path(__file__).parent
# Without these, opt would strip stale debug information, or refuse it, before any pass had seen it.
KEEP_STALE = ["-disable-upgrade-debug-info", "-disable-verify"]


@pytest.mark.parametrize("file", sorted(HERE.glob("*.ll")), ids=lambda file: file.stem)
def test_file(file):
    plugin = f"-load-pass-plugin={native_file('libtriton_san_passes.so')}"
    words = {
        "%opt": [llvm().program("opt"), plugin, *KEEP_STALE, "-S"],
        "%FileCheck": [llvm().program("FileCheck"), file],
        "%s": [file],
    }
    lines = re.findall(r"^; RUN: (.*)", file.read_text(), re.MULTILINE)
    assert lines
    for line in lines:
        command = re.sub(r"%\w+", lambda word: shlex.join(map(str, words[word[0]])), line)
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stderr}"


def test_compiler_repairs_stale_scopes_instead_of_dropping_them():
    def compile(passes):
        module = (HERE / "scopes.ll").read_bytes()
        request = f"x86-64 0 {passes} {len(module)}\n".encode() + module
        return subprocess.run([native_file("triton-san-compile")], input=request, capture_output=True).stdout

    assert compile("no-op-module").startswith(b"error")
    answer = compile("triton-san-scopes")
    assert answer.startswith(b"ok")
    assert b"\0in_block\0" in answer
    assert b"\0in_helper\0" in answer
