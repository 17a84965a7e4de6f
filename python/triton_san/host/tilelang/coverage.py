"""Tells coverage the lines of a TileLang function."""

from collections import defaultdict

from triton_san import settings
from triton_san.compile.options import CompileOptions
from triton_san.frontends.tilelang.barriers import statements
from triton_san.frontends.tilelang.context import Node
from triton_san.frontends.tilelang.kernel import binding_of
from triton_san.frontends.tilelang.sources import Sources, chain_of
from triton_san.launch import coverage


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
