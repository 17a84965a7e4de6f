"""`triton-san doctor`: what is installed, whether each tool works here, and the known traps."""

import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

from triton_san import __version__
from triton_san.installation import NATIVE, InstallationError, llvm, native_file
from triton_san.isolation.sandbox import Sandbox
from triton_san.report import json_format, kinds
from triton_san.report.finding import Report

SUPPORTED_TRITONS = ("3.6", "3.7", "3.8", "3.9")

SUPPORTED_TORCHES = ("2.10", "2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
_EXPECTED = {"asan": kinds.OUT_OF_BOUNDS.name, "tsan": kinds.DATA_RACE.name}
_PROBE_SECONDS = 600
_LINES_SHOWN = 8
_ALLOCATOR = re.compile(r"[^\s:]*(?:(?:je|tc|mi|sn|tbb|rp|hardened_)malloc|hoard)[^\s:]*")
_REJECTED_LAYOUT = re.compile(r"memory layout|unexpected memory mapping|ADDR_NO_RANDOMIZE|Shadow memory range inter")
_SAFE_RANDOM_BITS = 28
_RANDOMISATION_ADVICE = (
    "Run `sudo sysctl vm.mmap_rnd_bits=28` on the host, or start with `setarch -R triton-san ...`. "
    "In Docker, setarch needs `--security-opt seccomp=unconfined`."
)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _version(package: str) -> str | None:
    # Some builds of torch bring Triton under another name.
    for name in (package, f"pytorch-{package}", f"pytorch-{package}-rocm", f"{package}-rocm"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _parts() -> Iterator[tuple[str, str]]:
    yield "triton-san", f"{__version__} in {Path(__file__).parent.parent}"
    yield "Python", f"{platform.python_version()} at {sys.executable}"
    for package in ("triton", "torch", "llvmlite"):
        spec = util.find_spec(package)
        place = Path(spec.origin).parent if spec and spec.origin else None
        yield package, f"{_version(package) or 'an unknown version'} in {place}" if place else "not installed"
    yield "native parts", str(NATIVE)
    yield "LLVM", f"{llvm().version} in {'the wheel' if llvm().is_bundled else llvm().prefix}"
    for tool in _EXPECTED:
        yield f"{tool} runtime", str(llvm().sanitizer_runtime(tool))
    yield "symbolizer", " ".join(llvm().symbolizer())
    yield "linker", llvm().linker()
    yield "compiler", str(native_file("triton-san-compile"))


def find_traps() -> Iterator[str]:
    """What is known to stop the tools, or to blind them."""
    if (version := _version("triton")) and ".".join(version.split(".")[:2]) not in SUPPORTED_TRITONS:
        yield (
            f"Triton {version} is not supported. "
            f"Install one from {SUPPORTED_TRITONS[0]} to {SUPPORTED_TRITONS[-1]}, with a torch that allows it."
        )
    if (version := _version("torch")) and ".".join(version.split(".")[:2]) not in SUPPORTED_TORCHES:
        yield f"torch {version} is not supported. Install one from {SUPPORTED_TORCHES[0]} to {SUPPORTED_TORCHES[-1]}."
    for flag, limit in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
        if (bytes := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            yield (
                f"`ulimit {flag}` is {bytes // 1024} KiB, and the sanitizers reserve terabytes of address space that "
                f"they never fill. Run `ulimit {flag} unlimited`, and limit memory with a cgroup instead."
            )
    preloads = {"LD_PRELOAD": os.environ.get("LD_PRELOAD", ""), "/etc/ld.so.preload": _read("/etc/ld.so.preload")}
    for place, libraries in preloads.items():
        for allocator in _ALLOCATOR.findall(libraries):
            yield (
                f"{place} loads another allocator, {allocator}. The sanitizers must own malloc, and memory that "
                f"passes between the two can crash the program. Take it out of {place}."
            )


def _run_probe(tool: str, *arguments: str) -> tuple[Report | None, str]:
    """The report of cli/probe.py, and what to say if that is not the expected one."""
    with tempfile.TemporaryDirectory(prefix="triton-san-") as folder:
        path = Path(folder, "report.json")
        command = [sys.executable, "-m", "triton_san", tool, "--no-config", "--json", str(path)]
        try:
            done = subprocess.run(
                [*command, "python", "-m", "triton_san.cli.probe", *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return None, f"no answer in {_PROBE_SECONDS} seconds"
        data = path.read_bytes() if path.exists() else b""
    return json_format.parse(data) if data else None, explain_failure(
        done.returncode, done.stderr.decode(errors="replace")
    )


def probe(tool: str) -> str | None:
    """Runs a faulty kernel. Returns what went wrong, or None if the sanitizer runtime reported the fault."""
    report, failure = _run_probe(tool)
    is_found = report and any(one.kind == _EXPECTED[tool] and one.runtime_summary for one in report.findings)
    return None if is_found else failure


def probe_compiler() -> str | None:
    """Compiles a graph. Returns what went wrong, or None if its generated kernel was checked."""
    report, failure = _run_probe("asan", "compile")
    if report and report.unchecked:
        return "; ".join(report.unchecked)
    return (
        None
        if report and report.launches and not report.status
        else failure.replace("the fault was not reported", "no kernel ran")
    )


def probe_isolation() -> str | None:
    """Returns why --explore and --dry-run can't protect files here, or None if they can."""
    with tempfile.TemporaryDirectory(prefix="triton-san-") as folder:
        command = [sys.executable, "-m", "triton_san.isolation", str(Sandbox.create(folder, is_sealed=True).folder)]
        done = subprocess.run([*command, sys.executable, "-c", ""], capture_output=True, text=True, errors="replace")
    return done.stderr.strip().rpartition("was not run: ")[2] if done.returncode else None


def check_patches() -> tuple[str, list[str]]:
    """A summary, and a problem for each target that is missing. Another process imports torch and Triton."""
    command = [sys.executable, "-m", "triton_san.host.patches"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        return "FAILED", ["\n    ".join(["The patches can't be listed:", *done.stderr.splitlines()[-_LINES_SHOWN:]])]
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    missing = [f"{row[1]} is missing, so triton-san can't {row[2]}." for row in rows if row[0] == "MISSING"]
    return "FAILED" if missing else f"ok: {sum(row[0] == 'ok' for row in rows)} targets found", missing


def explain_failure(status: int, output: str) -> str:
    lines = [f"the fault was not reported (exit status {status})", *output.strip().splitlines()[-_LINES_SHOWN:]]
    bits = _read("/proc/sys/vm/mmap_rnd_bits").strip()  # which only root can read
    if _REJECTED_LAYOUT.search(output) or (bits.isdecimal() and int(bits) > _SAFE_RANDOM_BITS):
        lines.append(f"The runtimes can reject this much address-space randomisation. {_RANDOMISATION_ADVICE}")
    return "\n    ".join(lines)


def run() -> int:
    problems = list(find_traps())
    try:
        for name, description in _parts():
            print(f"{name:14}{description}", flush=True)
        summary, missing = check_patches()
        print(f"{'patches':14}{summary}", flush=True)
        problems += missing
        for tool, kind in _EXPECTED.items():
            failure = probe(tool)
            print(f"{tool:14}{'FAILED' if failure else f'ok: reported the {kind} in a test kernel'}", flush=True)
            problems += [f"Under {tool}, {failure}"] if failure else []
        for name, subject, success, failure in (
            (
                "torch.compile",
                "torch.compile's kernels are not checked",
                "checked a generated kernel",
                probe_compiler(),
            ),
            ("sandbox", "--explore and --dry-run can't run", "files can be protected", probe_isolation()),
        ):
            print(f"{name:14}{'FAILED' if failure else f'ok: {success}'}", flush=True)
            problems += [f"{subject}: {failure}"] if failure else []
    except InstallationError as error:
        problems.append(str(error))
    print("", *(f"problem: {problem}" for problem in problems) if problems else ["No problems found."], sep="\n")
    return int(bool(problems))
