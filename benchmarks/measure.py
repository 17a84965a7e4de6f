"""Takes one kind of measurement in this process, and prints it as JSON. `compare.py` starts it in each mode."""

import argparse
import inspect
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
import workloads
from triton.backends.compiler import GPUTarget

ENOUGH_SECONDS = 3  # so the slowest modes are timed once
SCATTERED = 1 << 22
MANY_PROGRAMS = "add, 16 lanes a program"

Row = dict[str, float]


def best(work: Callable[[], Any], repeat: int) -> float:
    times = [workloads.seconds(work)]
    while len(times) < repeat and sum(times) < ENOUGH_SECONDS:
        times.append(workloads.seconds(work))
    return min(times)


def status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def launch_cost(launch: Callable[[], Any], repeat: int) -> Row:
    """The time of a launch, the process's peak memory, and how much of that the launches added."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_bytes("VmRSS")
    seconds = best(launch, repeat)
    return {"seconds": seconds, "peak": status_bytes("VmHWM"), "added": status_bytes("VmHWM") - before}


def speed(name: str, repeat: int) -> Row:
    launch, out, _ = workloads.WORKLOADS[name]()
    return launch_cost(launch, repeat) | {"written": out.nbytes}


def torch_speed(name: str, repeat: int) -> Row:
    return {"seconds": best(workloads.WORKLOADS[name]()[2], repeat)}


def whole_test(name: str, repeat: int) -> Row:
    """The mean time of a test: inputs, launch, reference and comparison. A wide run judges a pass some time later."""

    def test() -> None:
        launch, out, reference = workloads.WORKLOADS[name]()
        launch()
        torch.testing.assert_close(out, reference(), rtol=1e-2, atol=0.2)

    test()
    return {"seconds": sum(workloads.seconds(test) for _ in range(repeat)) / repeat}


def scaling(name: str, repeat: int) -> Row:
    """Grows the first parameter, so that the work and the number of programs are both ten times as large."""
    make = workloads.add if name == MANY_PROGRAMS else workloads.WORKLOADS[name]
    first = next(iter(inspect.signature(make).parameters.values())).default
    factor = 10 ** (1 / 3) if name == "matmul" else 10
    extra = {"block": 16} if name == MANY_PROGRAMS else {}
    small, large = (launch_cost(make(round(first * scale), **extra)[0], repeat) for scale in (1, factor))
    return {field: large[field] / small[field] for field in ("seconds", "peak")}


@triton.jit
def scatter_kernel(index_ptr, out_ptr, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + tl.load(index_ptr + lanes), lanes)


def scatter(name: str, repeat: int) -> Row:
    """The bytes that a launch adds for each lane."""
    index, out = torch.randperm(SCATTERED), torch.ones(SCATTERED, dtype=torch.int32)
    scatter_kernel[(1,)](index, out, 1024)
    return {
        "bytes": launch_cost(lambda: scatter_kernel[(SCATTERED // 1024,)](index, out, 1024), 1)["added"] / SCATTERED
    }


@triton.jit
def ticket_kernel(next_ptr, x_ptr, out_ptr, BLOCK: tl.constexpr):
    lanes = tl.atomic_add(next_ptr, 1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + lanes)
    for _ in range(16):
        x = tl.sin(x)
    tl.store(out_ptr + lanes, x)


def tickets(name: str, repeat: int) -> Row:
    """Each program works on the block that an atomic gives it."""
    x, out = torch.rand(1024, 4096), torch.zeros(1024, 4096)
    return {"seconds": best(lambda: ticket_kernel[(1024,)](torch.zeros(1, dtype=torch.int32), x, out, 4096), repeat)}


def repeated_finding(name: str, repeat: int) -> Row:
    """A tiny launch whose store has a lane too many, over the same launch with room for it."""
    x = torch.rand(1001)
    launches = [partial(workloads.add_kernel[(4,)], x, x, torch.zeros(room), 1001, 256) for room in (1001, 1000)]
    clean, faulty = (best(launch, repeat) for launch in launches)
    return {"ratio": faulty / clean}


def compile_time(name: str, repeat: int) -> Row:
    """With an empty cache, and after another kernel has paid what a process pays once."""
    kernel = getattr(workloads, f"{name}_kernel")
    launch, run = workloads.WORKLOADS[name]()[0], kernel.run
    kernel.run = lambda *args, warmup, **kwargs: run(*args, warmup=True, **kwargs)

    def compile_afresh() -> None:
        kernel.device_caches.clear()
        launch()

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        compile_afresh()
        return {"seconds": best(compile_afresh, repeat)}


class CompileOnlyDriver:
    """Enough for Triton to compile for an H100 without having one."""

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


MEASURES = {"speed": speed, "torch": torch_speed, "scaling": scaling, "compile": compile_time}
MEASURES |= {"scatter": scatter, "tickets": tickets, "repeat": repeated_finding, "test": whole_test}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--repeat", type=int, default=30)
    parser.add_argument("--driver", choices=("cpu", "sm_90"))
    options = parser.parse_args()
    if options.driver == "cpu":
        from triton.backends.triton_shared.driver import CPUDriver

        triton.runtime.driver.set_active(CPUDriver())
    elif options.driver:
        triton.runtime.driver.set_active(CompileOnlyDriver())
    print(json.dumps({name: MEASURES[options.measure](name, options.repeat) for name in options.names}))


if __name__ == "__main__":
    main()
