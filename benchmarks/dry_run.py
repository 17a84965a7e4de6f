"""Times a dry launch of each workload at 1, 100 and 10,000 times its size, beside TileLens's sanitizer.

    python benchmarks/dry_run.py [--limit SECONDS] [NAME ...]

Prints CPU milliseconds for a launch at a size that the process has not seen, once the kernel is compiled. A cell is
empty if the tool fails, reports a fault or passes the limit. Many of these kernels do wrap at the largest size:
a star marks a dry run that found that, and its time is the time to the finding.
"""

import argparse
import inspect
import json
import mmap
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

FACTORS = (1, 100, 10_000)
NAMES = ("add", "softmax", "rms_norm", "matmul", "attention", "embedding", "histogram", "chunked_scan", "transpose")
TOOLS = {
    "dry run": [sys.executable, "-m", "triton_san", "asan", "--dry-run", "--no-config", "python"],
    "TileLens": ["tile-sanitizer"],
}
_MAP_NORESERVE = 0x4000


def lend_empty_tensors() -> None:
    """TileLens reads no floats, so this lets it try sizes that would not fit."""
    import torch

    def untouched(*shape: int, dtype: Any = torch.float32) -> Any:
        size = torch.Size(shape).numel() * dtype.itemsize
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        return torch.frombuffer(pages, dtype=dtype).view(shape)

    torch.rand = torch.randn = torch.zeros = untouched
    torch.randint = lambda high, shape: untouched(*shape, dtype=torch.int64)
    torch.Tensor.half = lambda tensor: untouched(*tensor.shape, dtype=torch.float16)
    torch.Tensor.float = lambda tensor: untouched(*tensor.shape)


def launcher(name: str, factor: int, nudge: int) -> Any:
    import workloads

    make = workloads.WORKLOADS[name]
    first = next(iter(inspect.signature(make).parameters.values())).default
    size = round(first * (factor ** (1 / 3) if name == "matmul" else factor))
    # A multiple of every block, so that Triton specialises no differently.
    return make(size + nudge * (512 if size > 2048 else 16))[0]


def measure(tool: str, names: list[str], limit: float) -> None:
    def give_up(*_: object) -> None:
        raise TimeoutError

    if tool == "dry run":
        from triton_san import capture
    else:
        lend_empty_tensors()
    signal.signal(signal.SIGALRM, give_up)
    for name, factor in ((name, factor) for name in names for factor in FACTORS):
        try:
            times, found = [], []
            for nudge in range(3):  # the first compiles
                launch = launcher(name, factor, nudge)
                signal.setitimer(signal.ITIMER_REAL, limit)
                start = time.process_time()
                if tool == "dry run":
                    with capture(suppress=True) as found:
                        launch()
                else:
                    launch()
                times.append(time.process_time() - start)
            print(json.dumps([name, factor, f"{min(times[1:]) * 1000:,.1f}{' *' * bool(found)}"]), flush=True)
        except (Exception, SystemExit):  # TileLens exits on a kernel that it rejects
            pass
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--limit", type=float, default=30, help="seconds for one launch")
    parser.add_argument("--measure", choices=TOOLS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.names, options.limit)

    # tile-sanitizer runs a script without putting its folder on the path.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    tools, cells = [tool for tool, command in TOOLS.items() if shutil.which(command[0])], {}
    for tool in tools:
        command = [*TOOLS[tool], __file__, "--measure", tool, "--limit", str(options.limit), *options.names]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
        rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]
        if not rows:
            raise ChildProcessError(f"{tool} measured nothing:\n{done.stdout}{done.stderr}")
        cells |= {(tool, name, factor): cell for name, factor, cell in rows}
    columns = [(tool, factor) for factor in FACTORS for tool in tools]
    print(f"| workload | {' | '.join(f'{tool}, {factor:,}x' for tool, factor in columns)} |")
    print(f"|---|{'---:|' * len(columns)}")
    for name in options.names:
        print(f"| {name} | {' | '.join(cells.get((tool, name, factor), '-') for tool, factor in columns)} |")


if __name__ == "__main__":
    main()
