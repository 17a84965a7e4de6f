"""Tests that change files in every way, and whose fixtures can't be set up twice. As written they undo it all."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from explorable import careless_copy, dense_copy, only

libc = ctypes.CDLL(None)
sizes = [only(n={"min": 63, "max": 65}), pytest.mark.parametrize("n", [64])]
pytestmark = sizes


@pytest.fixture
def scratch():
    os.mkdir("tree/scratch")
    yield
    os.rmdir("tree/scratch")


@pytest.fixture(scope="module")
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def test_files(n, scratch, capsys):
    if n != 64:
        Path("tree/written").write_text("python")
        with open("tree/appended", "a") as file:
            file.write("python")
        os.rename("tree/renamed", "tree/scratch/renamed")
        os.unlink("tree/deleted")
        assert libc.rename(b"tree/written", b"tree/moved") == libc.unlink(b"tree/appended") == 0
        assert libc.write(libc.syscall(2, b"tree/moved", os.O_WRONLY | os.O_APPEND), b"!", 1) == 1
        subprocess.run("echo sh >>tree/moved; rm -r tree/folder", shell=True, check=True)
        assert sorted(os.listdir("tree")) == ["moved", "scratch"] and Path("tree/moved").read_text() == "python!sh\n"
    careless_copy(torch.ones(n, device="cuda"))
    assert capsys.readouterr().out == ""


def test_starts_a_pool(n, pool):
    dense_copy(pool.submit(torch.ones, n, device="cuda").result())


def test_needs_the_running_pool(n, pool):
    dense_copy(pool.submit(torch.ones, n, device="cuda").result())
