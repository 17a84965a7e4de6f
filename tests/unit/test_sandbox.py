"""The sandbox against the kernel's own file system, and what a sealed one refuses."""

import os
import random
import socket
import subprocess
import sys

import pytest

from triton_san.isolation.sandbox import Sandbox

LIST = "find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -r tail -v"
STEPS = [
    *("echo new >{0}", "echo more >>{0}", "truncate -s 2 {0}", "chmod 700 {0}", "cat {0}", "sed -i s/e/E/ {0}"),
    *("mv -T {0} {1}", "cp -rT {0} {1}", "ln -sT {0} {1}", "rm {0}", "rm -r {0}", "mkdir {0}", "rmdir {0}"),
    "(cd {0} && echo here >x && ls && pwd -P | sed 's/.*tree//')",
]
NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "link", "link/a", "d/../b", "new"]


def plant(tree):
    (tree / "d/e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (tree / name).write_text(f"the file {name}\n")
    (tree / "link").symlink_to("d/e")
    return tree


def shell(script, tree, prefix=()):
    return subprocess.run([*prefix, "sh", "-c", script], cwd=tree, capture_output=True, text=True).stdout


@pytest.fixture
def sandbox(tmp_path):
    (tmp_path / "run").mkdir()
    return Sandbox.create(str(tmp_path / "run"), is_sealed=True)


def inside(sandbox):
    return [sys.executable, "-m", "triton_san.isolation", str(sandbox.folder)]


@pytest.mark.parametrize("seed", range(8))
def test_it_sees_what_it_would_have_and_changes_nothing(seed, tmp_path, sandbox):
    draw = random.Random(seed)
    steps = (draw.choice(STEPS).format(*draw.sample(NAMES, 2)) for _ in range(25))
    script = "".join(f"{step}; echo $?; " for step in steps) + LIST
    real, guarded = plant(tmp_path / "real/tree"), plant(tmp_path / "guarded/tree")
    before = shell(LIST, guarded)
    assert shell(script, guarded, inside(sandbox)) == shell(script, real)
    assert shell(LIST, guarded) == before != shell(LIST, real)


def test_changes_are_listed(tmp_path, sandbox):
    tree = plant(tmp_path / "tree")
    shell("echo x >>a; rm b; echo x >new; : >>d/a; echo x >gone; rm gone", tree, inside(sandbox))
    assert {os.path.basename(path): bool(now) for path, now in sandbox.overlay.changes()} == {
        "a": True,
        "b": False,
        "new": True,
    }


def test_sealed_sandbox_reaches_only_its_own_servers_and_processes(tmp_path, sandbox):
    code = """
import os, socket, sys
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname()).close()
for attempt in (lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))), lambda: os.kill(os.getppid(), 18)):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [*inside(sandbox), sys.executable, "-c", code, str(server.getsockname()[1])]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "refused\n" * 2
    assert sandbox.refusals() == ["connect to a server that it did not start", "signal a process that it did not start"]


def test_fork_is_cut_off_from_open_files_and_shared_memory(tmp_path, sandbox):
    code = """
import mmap, os, pathlib, sys, tempfile
from triton_san.isolation.sandbox import Sandbox
log, data, nameless = open("log", "a"), open("data", "r+b", buffering=0), tempfile.TemporaryFile(buffering=0)
mapped, shared = mmap.mmap(data.fileno(), 0), mmap.mmap(-1, 8)
if not os.fork():
    Sandbox(pathlib.Path(sys.argv[1])).enter_after_fork([])
    print("child", file=log, flush=True), data.read(2), nameless.write(b"child"), os.fchmod(data.fileno(), 0o400)
    mapped[:2] = shared[:2] = b"no"
    os._exit(open("log").read() != "child\\n" or open("data").read() != "nota")
print(os.wait()[1], data.tell(), nameless.tell(), shared[:1], mapped[:])
"""
    (tmp_path / "data").write_text("data")
    done = subprocess.run([sys.executable, "-c", code, sandbox.folder], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "0 0 0 b'\\x00' b'data'\n", done.stderr
    assert (tmp_path / "log").read_text() == "" and (tmp_path / "data").stat().st_mode & 0o200


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_fork_writes_to_a_copy_of_an_open_database(mode, tmp_path, sandbox):
    code = """
import os, pathlib, sqlite3, sys
from triton_san.isolation.sandbox import Sandbox
database = sqlite3.connect("tuned.db", isolation_level=None)
database.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = {sys.argv[2]}; CREATE TABLE t AS SELECT 1")
if not os.fork():
    Sandbox(pathlib.Path(sys.argv[1])).enter_after_fork([])
    database.execute("INSERT INTO t VALUES (2)")
    os._exit(database.execute("SELECT * FROM t").fetchall() != [(1,), (2,)])
print(os.wait()[1], sqlite3.connect("tuned.db").execute("SELECT * FROM t").fetchall())
"""
    command = [sys.executable, "-c", code, sandbox.folder, mode]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "0 [(1,)]\n", done.stderr
