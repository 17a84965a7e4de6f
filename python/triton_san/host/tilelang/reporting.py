"""What coverage and `--fit` need to know of a function."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import tilelang
import tvm

from triton_san import settings
from triton_san.cards import card_for
from triton_san.checks.fit import Excess, excess_finding
from triton_san.compile.options import CompileOptions
from triton_san.frontends.tilelang.barriers import statements
from triton_san.frontends.tilelang.context import Node
from triton_san.frontends.tilelang.kernel import binding_of
from triton_san.frontends.tilelang.sources import Sources, chain_of
from triton_san.launch import coverage
from triton_san.report.recorder import autotune_config, recorder


def define_functions(function: Node) -> None:
    """The kernel and its macros. Only lines that leave a statement in a `T.Kernel` count."""
    sources, lines = Sources(), defaultdict(set)
    launches = [node for node in statements(function.body) if binding_of(node)]
    for chain in {chain_of(statement) for launch in launches for statement in statements(launch)}:
        for frame in sources.stack(chain):
            lines[frame.function, frame.file].add(frame.line)
    functions = sources.functions(sources.stack(chain_of(launches[0])) if launches else ())
    is_selected = bool(CompileOptions.of(settings.current()).target(str(function.attrs["global_symbol"])).tool)
    for one in functions:
        if "-packages/" not in one.file:
            last = one.line + len(one.text.splitlines()) - 1
            own = sorted(line for line in lines[one.name, one.file] if one.line <= line <= last)
            macros = [macro.name for macro in functions[:-1]]
            definition = coverage.Definition(one.file, one.line, one.name)
            coverage.define(definition, last, lines=own, calls=macros, selected=is_selected)


def _excesses_on(arch: int, function: Node, options: dict[str, Any]) -> Iterator[Excess]:
    target = tvm.target.Target({"kind": "cuda", "arch": f"sm_{arch}{'a' * (arch >= 90)}"})
    try:
        with tvm.transform.PassContext(opt_level=3, config=options), target:
            kernels = tilelang.lower(function, target=target).device_mod.functions.values()
    except Exception as error:
        yield Excess(arch, str(error).strip().partition("\n")[0])
        return
    needed = max((int(kernel.attrs.get("dyn_shared_memory_buf", 0)) for kernel in kernels), default=0)
    if needed > card_for(arch).shared_memory:
        yield Excess(arch, "shared memory", needed, card_for(arch).shared_memory)


def excesses_of(function: Node, options: dict[str, Any]) -> list[Excess]:
    return [excess for arch in settings.current().fit for excess in _excesses_on(arch, function, options)]


def check_fit(kernel: str, excesses: list[Excess]) -> None:
    """The autotuner passes over a config that raises, as it does on a GPU."""
    if excesses and autotune_config.get() is None:
        recorder.report(excess_finding(kernel, excesses))
    for excess in excesses:
        if excess.arch == settings.current().arch:
            raise RuntimeError(f"{kernel} {excess.describe()}")
