"""Runs triton-san beside its peers, and prints the ratios as Markdown tables.

python benchmarks/compare.py [speed] [extremes] [compile] [startup] [scaling] [wide] [--skip MODE] [--plot FILE]
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent
LARGE = ("add", "softmax", "rms_norm", "matmul", "attention", "embedding", "histogram")
OTHER_SHAPES = ("paged_decode", "chunked_scan", "transpose")
TOOLS = ("asan", "tsan")
ROUNDS = 3  # of the quick modes, in turn, so that a slow spell of the machine falls on all of them
MEGABYTE = 1 << 20

MEASURE = str(HERE / "measure.py")
PYTHON = [sys.executable, MEASURE]
TRITON_SAN = [sys.executable, "-m", "triton_san"]
MODES = {
    "no sanitizer": [*PYTHON, "--driver", "cpu"],
    **{tool: [*TRITON_SAN, tool, *PYTHON] for tool in TOOLS},
    **{f"{tool} --instrument-all": [*TRITON_SAN, tool, "--instrument-all", *PYTHON] for tool in TOOLS},
    "interpreter": ["env", "TRITON_INTERPRET=1", *PYTHON],
    "tile-sanitizer": ["tile-sanitizer", MEASURE],
}

# tile-sanitizer runs a script without putting its folder on the path.
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))}

Results = dict[str, dict[str, float]]


def measure(command: Sequence[str], *arguments: str, status: int = 0) -> Results:
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=ENVIRONMENT)
    if done.returncode != status:
        raise ChildProcessError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def speeds(mode: str, names: Sequence[str]) -> Results:
    if mode == "torch":
        return measure(PYTHON, "torch", *names)
    if mode != "tile-sanitizer":
        return measure(MODES[mode], "speed", *names)
    results = {name: {"seconds": math.nan} for name in names}
    for name in names:
        with suppress(ChildProcessError):  # it ends the process on a kernel that it rejects or can't follow
            results |= measure(MODES[mode], "speed", name)
    return results


def cell(number: float) -> str:
    return "-" if math.isnan(number) else f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def table(title: str, columns: Iterable[str], rows: dict[str, list[float]]) -> None:
    header = [title, *columns]
    print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for name, numbers in rows.items():
        print(f"| {name} | {' | '.join(map(cell, numbers))} |", flush=True)


def plot(ratios: dict[str, list[float]], path: Path) -> None:
    import matplotlib.pyplot as pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for row, numbers in enumerate(ratios.values()):
        axes.plot(numbers[: len(LARGE)], [row] * len(LARGE), "o", color="0.7", label="one workload" * (row == 0))
        axes.plot(numbers[len(LARGE)], row, "D", color="tab:blue", label="geometric mean" * (row == 0))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="warm launch over eager torch on the same CPU (lower is better)")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def speed(options: argparse.Namespace) -> None:
    names = (*LARGE, *OTHER_SHAPES, "tiny_launch")
    modes = [mode for mode, command in MODES.items() if mode not in options.skip and shutil.which(command[0])]
    rounds = [{mode: speeds(mode, names) for mode in ("torch", *TOOLS)} for _ in range(ROUNDS)]
    best = {
        mode: {name: {"seconds": min(one[mode][name]["seconds"] for one in rounds)} for name in names}
        for mode in rounds[0]
    }
    torch, results = best["torch"], {mode: best.get(mode) or speeds(mode, names) for mode in modes}

    def ratios(slow: Results, fast: Results) -> list[float]:
        each = [slow[name]["seconds"] / fast[name]["seconds"] for name in names]
        return [*each[: len(LARGE)], math.prod(each[: len(LARGE)]) ** (1 / len(LARGE)), *each[len(LARGE) :]]

    columns = (*LARGE, "geometric mean", *names[len(LARGE) :])
    over_torch = {mode: ratios(result, torch) for mode, result in results.items()}
    table("eager torch", names, {"milliseconds": [torch[name]["seconds"] * 1000 for name in names]})
    table("time over torch's", columns, over_torch)
    if "interpreter" in results:
        faster = {tool: ratios(results["interpreter"], results[tool]) for tool in TOOLS}
        table("times faster than the interpreter", columns, faster)
    # A process for each, since the runtime keeps some memory from one launch for the next.
    alone = [measure(MODES["tsan"], "speed", "--repeat", "2", name)[name] for name in LARGE]
    memory = {field: [row[field] / MEGABYTE for row in alone] for field in ("added", "written")}
    table("MB under tsan", LARGE, memory)
    if options.plot:
        plot(over_torch, options.plot)


def extremes(options: argparse.Namespace) -> None:
    one, every = (
        measure([*TRITON_SAN, "asan", *threads, *PYTHON], "tickets", "")[""]["seconds"]
        for threads in (["--threads", "1"], [])
    )
    figures = {
        "asan: a launch that repeats a finding, over a clean one": [
            measure(MODES["asan"], "repeat", "--repeat", "2000", "", status=1)[""]["ratio"]
        ],
        "asan: programs that take tickets, on one core over on all": [one / every],
        "tsan: bytes for each lane of a scatter": [measure(MODES["tsan"], "scatter", "")[""]["bytes"]],
    }
    table("extremes", [""], figures)


def compile_time(options: argparse.Namespace) -> None:
    arguments = ("compile", "--repeat", "5", *LARGE)
    triton = measure([*PYTHON, "--driver", "sm_90"], *arguments)
    rows = {"Triton for sm_90, in milliseconds": [triton[name]["seconds"] * 1000 for name in LARGE]}
    for tool in TOOLS:
        ours = measure(MODES[tool], *arguments)
        rows[f"{tool}, over that"] = [ours[name]["seconds"] / triton[name]["seconds"] for name in LARGE]
    table("cold compile", LARGE, rows)


def startup(options: argparse.Namespace) -> None:
    def seconds(*command: str) -> float:
        start = time.perf_counter()
        subprocess.run(command, capture_output=True)
        return time.perf_counter() - start

    example = str(HERE.parent / "examples" / "buffer_overflow.py")
    commands = [sys.executable, "-c", "import torch, triton"], [*TRITON_SAN, "asan", "python", example]
    imports, run = map(min, zip(*([seconds(*command) for command in commands] for _ in range(5)), strict=True))
    table(
        "start-up", ("imports alone, seconds", "whole run, seconds", "ratio"), {"asan": [imports, run, run / imports]}
    )


def scaling(options: argparse.Namespace) -> None:
    names = (*LARGE, "add, 16 lanes a program")
    results = {tool: measure(MODES[tool], "scaling", "--repeat", "6", *names) for tool in TOOLS}
    fields = {"time": "seconds", "peak memory": "peak"}
    rows = {
        f"{tool}, {label}": [results[tool][name][fields[label]] for name in names] for tool in TOOLS for label in fields
    }
    table("at ten times the work", names, rows)


def wide(options: argparse.Namespace) -> None:
    plain, doubled = (
        measure([*TRITON_SAN, "asan", *option, *PYTHON], "test", "--repeat", "8", *LARGE) for option in ([], ["--wide"])
    )
    each = [doubled[name]["seconds"] / plain[name]["seconds"] for name in LARGE]
    table("a whole test", (*LARGE, "geometric mean"), {"wide over plain": [*each, statistics.geometric_mean(each)]})


PARTS = {"speed": speed, "extremes": extremes, "compile": compile_time, "startup": startup, "scaling": scaling}
PARTS |= {"wide": wide}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--skip", action="append", default=[], choices=[mode for mode in MODES if mode not in TOOLS])
    parser.add_argument("--plot", type=Path, help="draw the speeds, with matplotlib")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
