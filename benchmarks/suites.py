"""Measures a real pytest suite, from an empty cache, and prints ratios.

python benchmarks/suites.py times --against OLD/python -- PYTEST_ARGUMENT ...     cold and warm, and `all`
python benchmarks/suites.py inputs --against OLD/python -- PYTEST_ARGUMENT ...    how many --explore tries
python benchmarks/suites.py cases -- PYTEST_ARGUMENT ...                          what --smallest-cases keeps

Run it in the suite's folder. This file is also the measuring pytest plugin.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OURS = HERE.parent / "python"
RESULT_VARIABLE = "SUITE_TIMES"

Rows = dict[str, list[float]]

_in_launches: list[float] = []


def pytest_collection_finish() -> None:
    """Adds up the time in `kernel[grid](...)`, which includes compiling."""
    from triton.runtime.jit import KernelInterface

    index, inside = KernelInterface.__getitem__, threading.local()

    def timed_index(kernel: Any, grid: Any) -> Any:
        def launch(*args: Any, **kwargs: Any) -> Any:
            outer, inside.launch, start = getattr(inside, "launch", False), True, time.perf_counter()
            try:
                return index(kernel, grid)(*args, **kwargs)
            finally:
                inside.launch = outer
                _in_launches.append(0 if outer else time.perf_counter() - start)

        return launch

    KernelInterface.__getitem__ = timed_index


def pytest_sessionfinish() -> None:
    Path(os.environ[RESULT_VARIABLE]).write_text(json.dumps(sum(_in_launches)))


@dataclass(frozen=True)
class Run:
    seconds: float
    in_launches: float
    report: dict[str, Any]


def run(package: Path, cache: Path, options: list[str], given: argparse.Namespace) -> Run:
    """Runs the suite under the triton-san in `package`. The first of `options` is the tool."""
    times, report = cache.with_suffix(".times"), cache.with_suffix(".json")
    path = os.pathsep.join([str(package), str(HERE), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(cache), RESULT_VARIABLE: str(times)}
    command = [sys.executable, "-m", "triton_san", *options, *given.options, "--json", str(report)]
    command += ["python", "-m", "pytest", "-q", "-p", "suites", *given.arguments]
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    print(f"{package}, {shlex.join(options)}: {done.stdout.splitlines()[-1]}", file=sys.stderr)
    return Run(seconds, json.loads(times.read_text()), json.loads(report.read_text()))


def with_ratios(rows: Rows, *pairs: tuple[str, str]) -> Rows:
    return rows | {f"{a} over {b}": [x / y for x, y in zip(rows[a], rows[b], strict=True)] for a, b in pairs}


def times(folder: Path, given: argparse.Namespace) -> tuple[list[str], Rows]:
    rows = {}
    for name, package, tool in (("other", given.against, "asan"), ("asan", OURS, "asan"), ("all", OURS, "all")):
        cold, warm = (run(package, folder / name, [tool], given) for _ in range(2))
        rows[name] = [cold.seconds, cold.in_launches, warm.seconds, warm.in_launches]
    columns = ["cold, seconds", "in launches", "warm, seconds", "in launches"]
    return columns, with_ratios(rows, ("asan", "other"), ("all", "asan"))


def inputs(folder: Path, given: argparse.Namespace) -> tuple[list[str], Rows]:
    rows: Rows = {}
    for name, package in (("other", given.against), ("ours", OURS)):
        entries = run(package, folder / name, ["asan", "--explore"], given).report["explored"]
        counts = [sum(len(entry.get(verdict, ())) for verdict in ("tried", "refused", "stopped")) for entry in entries]
        rows[name] = [sum(map(bool, counts)), sum(counts), sum(entry.get("seconds", 0) for entry in entries)]
    return ["functions", "inputs", "seconds of exploring"], with_ratios(rows, ("ours", "other"))


def cases(folder: Path, given: argparse.Namespace) -> tuple[list[str], Rows]:
    rows: Rows = {}
    for name, options in (("smallest", ["--smallest-cases"]), ("every case", [])):
        done = run(OURS, folder / name, ["asan", *options], given)
        rows[name] = [done.seconds, sum(len(kernel["lines_run"]) for kernel in done.report["coverage"])]
    return ["seconds", "kernel lines"], with_ratios(rows, ("smallest", "every case"))


PARTS = {"times": times, "inputs": inputs, "cases": cases}


def main() -> None:
    from compare import table

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--against", type=Path, help="the `python` folder of another checkout, which has been built")
    parser.add_argument("--options", type=shlex.split, default=[], help="of triton-san, for every run")
    parser.add_argument("arguments", nargs="+")
    given = parser.parse_args()
    if not given.against and given.part != "cases":
        parser.error(f"{given.part} needs --against")
    with tempfile.TemporaryDirectory() as folder:
        table(given.part, *PARTS[given.part](Path(folder), given))


if __name__ == "__main__":
    main()
