"""What build.sh refuses, which it does before it installs anything, and the LLVMs that it accepts."""

import shutil
import subprocess
from pathlib import Path

import pytest

from triton_san.installation import llvm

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
    assert "--torch needs a version" in refusal("test", "--torch", "newest")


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


def run_with_stand_ins(folder, script, **programs):
    (folder / "tools").mkdir()
    for name, text in programs.items():
        (folder / "tools" / name.replace("_", "-")).write_text(f"#!/bin/bash\n{text}\n")
        (folder / "tools" / name.replace("_", "-")).chmod(0o755)
    prelude = 'PATH=$PWD/tools:$PATH; . "$0/common.sh"; . "$0/compile-llvm.sh"; '
    return subprocess.run(
        ["bash", "-euc", prelude + script, ROOT / "scripts"], cwd=folder, capture_output=True, text=True
    )


def test_source_from_the_repository_must_be_the_known_commit(tmp_path):
    git = '[[ $* != *rev-parse* ]] || echo 0123; [[ $* != *clone* ]] || mkdir "${@: -1}"'
    done = run_with_stand_ins(tmp_path, 'download_llvm_source "$PWD/source"', apt_get="false", git=git)
    assert done.returncode == 2 and "is not the commit cd708029" in done.stderr
    assert not (tmp_path / "source").exists()


@pytest.mark.parametrize(("gib", "jobs"), [(2, 1), (13, 2), (512, 16)])
def test_memory_bounds_the_number_of_links(tmp_path, gib, jobs):
    getconf = f"[[ $1 == PAGE_SIZE ]] && echo {1 << 30} || echo {gib}"
    done = run_with_stand_ins(tmp_path, "jobs_that_fit $GIB_FOR_A_LINK", getconf=getconf, nproc="echo 16", cat="false")
    assert done.stdout == f"{jobs}\n", done.stderr
