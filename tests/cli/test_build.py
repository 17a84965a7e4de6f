"""What build.sh refuses, which it does before it installs anything, and the LLVMs that it accepts."""

import shutil
import subprocess
from pathlib import Path

import pytest

from triton_san.installation import Llvm, llvm

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def refusal(tmp_path):
    shutil.copy(ROOT / "build.sh", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")

    def refusal(*arguments):
        done = subprocess.run([tmp_path / "build.sh", *arguments], capture_output=True, text=True)
        assert done.returncode != 0
        assert not (tmp_path / ".venv").exists()
        return done.stderr

    return refusal


def test_bad_arguments(refusal):
    assert "unknown argument tset" in refusal("tset")
    assert "--llvm needs a directory" in refusal("--llvm")
    assert "--triton needs a version" in refusal("test", "--triton", "newest")


def test_prefix_without_a_usable_llvm(refusal, tmp_path):
    prefix = tmp_path / "my llvm"
    (prefix / "bin").mkdir(parents=True)
    assert f"{prefix} has no bin/llvm-config" in refusal("--llvm", prefix)
    config = prefix / "bin/llvm-config"
    config.write_text("#!/bin/sh\necho 18.1.8\n")
    config.chmod(0o755)
    assert f"{prefix} is LLVM 18.1.8" in refusal("--llvm", prefix)
    config.write_text("#!/bin/sh\necho 20.1.8\n")
    message = refusal("--llvm", prefix)
    assert "lacks clang++, llvm-symbolizer, the headers, the shared asan runtime, the shared tsan runtime" in message
    assert "apt-get install clang-19 llvm-19-dev libclang-rt-19-dev" in message


def test_the_llvm_in_use_is_accepted():
    done = subprocess.run([ROOT / "scripts/find-llvm.sh", llvm().prefix], capture_output=True, text=True)
    assert done.stdout == f"{llvm().prefix}\n", done.stderr


def test_sources_that_are_incomplete_or_of_another_version(refusal, tmp_path):
    sources = tmp_path / "llvm-project"
    for part in ("llvm", "clang", "compiler-rt"):
        (sources / part).mkdir(parents=True)
        assert f"it has no {part}/CMakeLists.txt" in refusal("--llvm-source", sources)
        (sources / part / "CMakeLists.txt").touch()
    assert "holds LLVM 18 or older" in refusal("--llvm-source", sources)
    (sources / "cmake/Modules").mkdir(parents=True)
    (sources / "cmake/Modules/LLVMVersion.cmake").write_text("  set(LLVM_VERSION_MAJOR 23)\n")
    assert "holds LLVM 23" in refusal("--llvm-source", sources)


def test_llvm_is_accepted_in_the_layout_that_a_build_from_source_gives(tmp_path):
    """A stand-in for CMake installs the LLVM in use, with its runtimes in a folder for the target."""
    used, prefix, sources = llvm(), tmp_path / "build/llvm-source/install", tmp_path / "llvm-project"
    runtimes = tmp_path / f"built/lib/clang/{used.major}/lib/x86_64-unknown-linux-gnu"
    for folder in (runtimes, sources / "llvm", tmp_path / "tools", prefix.parent):
        folder.mkdir(parents=True)
    (tmp_path / "built/bin").symlink_to(used.prefix / "bin")
    for tool in ("asan", "tsan"):
        (runtimes / f"libclang_rt.{tool}.so").symlink_to(used.sanitizer_runtime(tool))
    (sources / "llvm/LICENSE.TXT").touch()
    for name, text in (("cmake", '[ "$1" != --build ] || mv built build/llvm-source/install'), ("c++", "")):
        (tmp_path / "tools" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "tools" / name).chmod(0o755)
    script = (
        'PATH=$PWD/tools:$PATH; . "$0/common.sh"; . "$0/get-llvm.sh"; llvm_from_source "$1"; "$0/find-llvm.sh" "$llvm"'
    )
    done = subprocess.run(
        ["bash", "-euc", script, ROOT / "scripts", sources], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == f"{prefix}\n", done.stderr
    assert Llvm(used.version, prefix).sanitizer_runtime("tsan").samefile(used.sanitizer_runtime("tsan"))
    assert (prefix / "share/licenses/llvm/LICENSE.TXT").exists()
