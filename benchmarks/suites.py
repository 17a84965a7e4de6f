"""Times a real pytest suite, cold and warm, beside another checkout of triton-san, and prints the ratios.

python benchmarks/suites.py --against OLD/python [--options=--smallest-cases] -- PYTEST_ARGUMENT ...

Run it in the suite's folder. The other checkout must have been built. This file is also the measuring pytest plugin.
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
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RESULT_VARIABLE = "SUITE_TIMES"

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


def run(package: Path, tool: str, cache: Path, options: list[str], arguments: list[str]) -> tuple[float, float]:
    """Returns the seconds of the whole command, and those in launches."""
    result = cache.with_suffix(".json")
    path = os.pathsep.join([str(package), str(HERE), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(cache), RESULT_VARIABLE: str(result)}
    command = [sys.executable, "-m", "triton_san", tool, *options, "python", "-m", "pytest", "-q", "-p", "suites"]
    start = time.perf_counter()
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    print(f"{package}, {tool}: {done.stdout.splitlines()[-1]}", file=sys.stderr)
    return seconds, json.loads(result.read_text())


def main() -> None:
    from compare import table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="the `python` folder of the other checkout")
    parser.add_argument("--options", type=shlex.split, default=[], help="of triton-san, for both")
    parser.add_argument("arguments", nargs="+")
    given = parser.parse_args()
    rows, ours = {}, HERE.parent / "python"
    with tempfile.TemporaryDirectory() as folder:
        for name, package, tool in (("other", given.against, "asan"), ("asan", ours, "asan"), ("all", ours, "all")):
            cold, warm = (run(package, tool, Path(folder, name), given.options, given.arguments) for _ in range(2))
            rows[name] = [*cold, *warm]
    for top, bottom in (("asan", "other"), ("all", "asan")):
        rows[f"{top} over {bottom}"] = [a / b for a, b in zip(rows[top], rows[bottom], strict=True)]
    table("seconds", ("cold", "cold, in launches", "warm", "warm, in launches"), rows)


if __name__ == "__main__":
    main()
