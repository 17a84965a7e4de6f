import os
import resource
import subprocess
import sys
from importlib import metadata

from triton_san.cli import doctor


def run_doctor(preexec_fn=None, **variables):
    command = [sys.executable, "-m", "triton_san", "doctor"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, preexec_fn=preexec_fn)


def test_healthy_installation():
    done = run_doctor()
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"triton        {metadata.version('triton')} in " in done.stdout
    assert "patches       ok" in done.stdout
    assert "asan          ok" in done.stdout
    assert "tsan          ok" in done.stdout


def test_limited_address_space_stops_both_tools_and_is_explained():
    done = run_doctor(lambda: resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33)))
    assert done.returncode == 1
    assert "asan          FAILED" in done.stdout
    assert "tsan          FAILED" in done.stdout
    assert "`ulimit -v` is 8388608 KiB" in done.stdout


def test_missing_llvm_names_the_packages(tmp_path):
    (tmp_path / "llvm.txt").write_text(f"19.1.7\n{tmp_path}\n")
    done = run_doctor(TRITON_SAN_NATIVE=str(tmp_path))
    assert done.returncode == 1
    assert "apt-get install llvm-19 libclang-rt-19-dev" in done.stdout


def test_missing_native_parts_name_the_fix(tmp_path):
    done = run_doctor(TRITON_SAN_NATIVE=str(tmp_path))
    assert done.returncode == 1
    assert "./build.sh" in done.stdout


def test_another_allocator_and_an_unsupported_triton_are_traps(monkeypatch, tmp_path):
    assert list(doctor.find_traps()) == []
    (tmp_path / "triton-3.10.0.dist-info").mkdir()
    (tmp_path / "triton-3.10.0.dist-info/METADATA").write_text("Name: triton\nVersion: 3.10.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6:/usr/lib/libjemalloc.so.2")
    triton, allocator = doctor.find_traps()
    assert triton.startswith("Triton 3.10.0 is not supported")
    assert "another allocator, /usr/lib/libjemalloc.so.2." in allocator


def test_rejected_randomisation_is_explained():
    output = "FATAL: ThreadSanitizer: encountered an incompatible memory layout but was unable to disable ASLR"
    assert "vm.mmap_rnd_bits=28" in doctor.explain_failure(66, output)


def test_supported_tritons_are_those_that_pip_allows():
    (major, first), (_, last) = (doctor.SUPPORTED_TRITONS[end].split(".") for end in (0, -1))
    requirement = next(one for one in metadata.requires("triton-san") if one.startswith("triton"))
    assert set(requirement.removeprefix("triton").split(",")) == {f">={major}.{first}", f"<{major}.{int(last) + 1}"}
