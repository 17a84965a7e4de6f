"""The command's usage, its exit statuses, and the environment that it gives a program."""

import os
import shutil
import stat
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import triton_san
from triton_san.installation import NATIVE, llvm

PACKAGE = Path(triton_san.__file__).parent
KIND = {"asan": "out-of-bounds", "tsan": "data-race"}
tools = pytest.mark.parametrize("tool", KIND)


@pytest.mark.parametrize(
    "arguments, advice",
    [
        ([], "name a tool, asan or tsan"),
        (["msan", "true"], "asan"),
        (["asan"], "needs a command"),
        (["asan", "--disable", "races", "true"], "the kinds are out-of-bounds"),
        (["asan", "--error-exitcode", "256", "true"], "from 0 to 255"),
        (["asan", "--suppressions", "absent", "true"], "absent"),
        (["asan", "--json", "absent/report", "echo", "ran"], "cannot write the report absent/report"),
        (["asan", "--json", "one", "--sarif", "./one", "echo", "ran"], "a file of their own"),
        (["merge", "faulty.py"], "not a triton-san report"),
    ],
)
def test_bad_usage_is_explained(san, arguments, advice):
    run = san(*arguments, report=False)
    assert (run.status, run.out) == (2, "")
    assert advice in run.err and len(run.err.splitlines()) <= 2


def test_command_that_cannot_start(san):
    missing, script = san("asan", "no-such-command"), san("asan", "./faulty.py")
    assert missing.status == 127 and "no-such-command: command not found" in missing.err
    assert script.status == 126 and "triton-san asan python ./faulty.py" in script.err
    assert missing.report["launches"] == script.report["launches"] == 0


def test_missing_runtime_names_its_package(san, folder):
    shutil.copytree(NATIVE, folder / "native")
    (folder / "native/llvm.txt").write_text(f"22.1.0\n{folder}\n")
    run = san("tsan", "true", env={"TRITON_SAN_NATIVE": folder / "native"})
    assert run.status == 2 and "apt-get install" in run.err
    assert "apt-get install" in run.report["unchecked"][0]


def test_python_without_the_package(san, folder):
    venv.create(folder / "other", symlinks=True)
    (folder / "triton.py").touch()
    python, env = "other/bin/python", {"PYTHONPATH": ""}
    assert "triton-san is not installed in" in san("asan", python, "faulty.py", env=env).err
    swallowed = san("asan", "sh", "-c", f"{python} -c 'import triton' || python pretend.py", env=env)
    assert "is not installed in" in swallowed.report["unchecked"][0]
    assert san("asan", "sh", "-c", f"{python} -c pass && python pretend.py", env=env).report["unchecked"] == []


@tools
def test_other_commands_pass_through(san, tool):
    run = san(tool, "bash", "-c", 'sort | cat; printf "%s|" "$@" >&2; exit 7', "-", "--json", "a b", input="2\n1\n")
    assert (run.status, run.out) == (7, "1\n2\n") and run.err.startswith("--json|a b|")
    assert "no Triton kernel ran" in run.summary and run.report["findings"] == []


@pytest.mark.parametrize(
    "arguments, status",
    [
        ("asan python pretend.py", 0),
        ("asan python pretend.py out-of-bounds", 1),
        ("tsan python pretend.py data-race", 66),
        ("tsan --error-exitcode 9 python pretend.py data-race", 9),
        ("tsan --error-exitcode 0 python pretend.py data-race", 0),
        ("asan python pretend.py outside-view", 0),
        ("asan --strict python pretend.py outside-view", 1),
        ("asan --strict python pretend.py", 0),
        ("asan --strict -- true", 1),
    ],
)
def test_exit_status(san, arguments, status):
    assert san(*arguments.split()).status == status


@tools
def test_failure_of_the_command_comes_first(san, tool):
    run = san(tool, "python", "-c", f"import ctypes, pretend; pretend.launch({KIND[tool]!r}); ctypes.string_at(8)")
    assert (run.status, run.kinds) == (139, [KIND[tool]]) and "ended by signal 11" in run.err


def test_fault_in_host_code_is_reported(san):
    code = "from ctypes import *; c = CDLL(None); c.malloc.restype = c_void_p; memset(c.malloc(8), 0, 9)"
    run = san("asan", "python", "-c", code)
    assert (run.status, run.kinds) == (1, ["sanitizer-report"]) and "heap-buffer-overflow" in run.err


@tools
def test_users_own_settings_still_apply(san, folder, tool):
    (folder / "mine").mkdir()
    (folder / "mine/sitecustomize.py").write_text("NAME = 'mine'")
    code = "import sitecustomize; print(sitecustomize.NAME, 'libanl' in open('/proc/self/maps').read())"
    env = {
        "PYTHONPATH": f"{folder / 'mine'}:{PACKAGE.parent}",
        "LD_PRELOAD": "libanl.so.1",
        f"{tool.upper()}_OPTIONS": "verbosity=1:log_path=mine/log",
    }
    run = san(tool, "python", "-c", code, env=env)
    assert (run.status, run.out) == (0, "mine True\n")
    assert any("Sanitizer" in log.read_text() for log in folder.glob("mine/log.*"))


def test_one_run_inside_another(san):
    inner = "python -m triton_san tsan python pretend.py data-race; echo $?"
    run = san("asan", "sh", "-c", inner)
    assert (run.status, run.out, run.kinds) == (0, "reached the end\n66\n", [])


def test_temporary_files_are_private_and_removed(san, folder):
    (temporary := folder / "temporary").mkdir()
    run = san("asan", "sh", "-c", 'python pretend.py assertion >&2; stat -c %a "$TMPDIR"/*', env={"TMPDIR": temporary})
    assert int(run.out, 8) == stat.S_IRWXU and list(temporary.iterdir()) == []


@tools
def test_odd_paths_everywhere(san, folder, tool):
    """Python itself can't take a colon in PYTHONPATH, so the copy of the package is found as the working directory."""
    odd = folder / "a b:'c\" 目录%"
    shutil.copytree(PACKAGE, odd / "triton_san")
    shutil.copytree(NATIVE, odd / "native")
    (odd / "llvm").symlink_to(llvm().prefix)
    (odd / "native/llvm.txt").write_text(f"{llvm().version}\n{odd / 'llvm'}\n")
    (program := odd / "pró g:1.py").write_bytes(
        b"\xef\xbb\xbf" + Path("faulty.py").read_bytes().replace(b"\n", b"\r\n")
    )
    env = {"TRITON_SAN_NATIVE": odd / "native", "TMPDIR": odd, "TRITON_CACHE_DIR": odd / "cache", "TRITON_INTERPRET": 1}

    run = san(tool, "python", program.name, env=env, cwd=odd)
    assert run.kinds == [KIND[tool]] and "TRITON_INTERPRET is ignored" in run.err
    frame = run.report["findings"][0]["sites"][0]["stack"][0]
    assert (frame["file"], frame["line"], frame["column"]) == (str(program), 12, 5)
    assert f"{program}:12:5 in clash\n" in run.err.partition("SUMMARY: ")[2] and "\r" not in frame["source"]
    assert list((odd / "cache").iterdir()) and not list(odd.glob("triton-san-*"))


def test_program_for_tritonsan_runs_with_and_without_the_command(san):
    checked = san("tsan", "--strict", "python", "legacy.py")
    plain = subprocess.run([sys.executable, "legacy.py"], capture_output=True, text=True)
    assert (checked.status, checked.out, checked.report["launches"]) == (0, "[0, 1, 2, 3]\n", 1)
    assert checked.summary == "triton-san tsan: 0 errors, 0 warnings in 1 kernel, 1 launch"
    assert (plain.returncode, plain.stdout, plain.stderr) == (0, "[0, 1, 2, 3]\n", "")


def test_installing_changes_nothing_for_other_programs():
    code = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
assert not triton.backends.backends["triton_san"].driver.is_active()
assert type(compiler.make_backend(GPUTarget("cuda", 90, 32))).__name__ == "CUDABackend"
patchable = triton.runtime.Autotuner.run, compiler.get_cache_key, compiler.ASTSource.make_ir
assert all(function.__module__.startswith("triton.") for function in patchable)
assert isinstance(triton.language.zeros, triton.runtime.interpreter.InterpretedFunction)
assert not {"llvmlite", "triton_san.host"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"TRITON_INTERPRET": "1"})
