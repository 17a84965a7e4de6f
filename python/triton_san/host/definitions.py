"""Notes each `@triton.jit` function and autotune config that the project defines, for coverage."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

from triton_san import settings
from triton_san.frontends.triton import lines
from triton_san.launch import coverage
from triton_san.launch.tuning import describe_config
from triton_san.patching import Patches
from triton_san.report.suppressions import matches

_INSTALLED = re.compile(r"/(site|dist)-packages/")
_DEFINITION = "_triton_san_definition"

patches = Patches()


def _is_selected(name: str) -> bool:
    chosen = settings.current()
    included = not chosen.kernel_names or any(matches(pattern, [name]) for pattern in chosen.kernel_names)
    return included and not any(matches(pattern, [name]) for pattern in chosen.excluded_kernel_names)


@patches.wrap("triton.runtime.jit:JITFunction.__init__", "count the kernels that are never launched")
def _define_function(stock: Callable[..., None], jit: Any, *args: Any, **kwargs: Any) -> None:
    stock(jit, *args, **kwargs)
    file = jit.fn.__code__.co_filename
    if _INSTALLED.search(file) or not lines.is_covered(jit.__module__):
        return
    decorator_lines = next((n for n, line in enumerate(jit.raw_src) if line.strip().startswith("def ")), 0)
    first, tree = jit.starting_line_number + decorator_lines, jit.parse().body[0]
    nodes = list(ast.walk(tree))
    definition = vars(jit.fn)[_DEFINITION] = coverage.Definition(file, first, tree.name)
    coverage.define(
        definition,
        first + tree.end_lineno - 1,
        lines=[first + line for line in lines.lines_of(nodes)],
        calls=sorted({_name_of(node.func) for node in nodes if isinstance(node, ast.Call)} - {""}),
        returns=any(isinstance(node, ast.Return) and node.value for node in nodes),
        selected=_is_selected(tree.name),
    )


def _name_of(node: ast.expr) -> str:
    """Of a function that may be the project's, and so not one of `tl`."""
    if isinstance(node, ast.Attribute):
        return "" if _name_of(node.value) == "tl" else node.attr
    return node.id if isinstance(node, ast.Name) else ""


def name_config(config: Any) -> str:
    return describe_config({**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages})


def note_configs(tuner: Any, configs: Iterable[Any], have_run: bool) -> None:
    if definition := getattr(tuner.base_fn, _DEFINITION, None):
        names = list(map(name_config, configs))
        coverage.record(definition, configs=names, configs_run=names * have_run)


@patches.wrap("triton.runtime.autotuner:Autotuner.__init__", "count the configs that are never launched")
def _define_tuner(stock: Callable[..., None], tuner: Any, *args: Any, **kwargs: Any) -> None:
    stock(tuner, *args, **kwargs)
    note_configs(tuner, tuner.configs, have_run=False)
