"""Writes a kernel, and all that it names, as the top of one Python file.

What belongs to torch, Triton or Python is imported. The project's own functions, classes and constants are copied,
each before its first use, and renamed where two of them share a name.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
import math
import sys
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITCallable, JITFunction

_PORTABLE = {"torch", "triton", *sys.stdlib_module_names}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class CannotReproduceError(Exception):
    """Its text completes "it has no reproducer, as"."""


@dataclass(frozen=True)
class Construction:
    """A call that makes a value, whose arguments may stand for tensors."""

    maker: Any
    arguments: dict[str, Any]

    @classmethod
    def of(cls, instance: Any) -> Construction:
        fields = (field.name for field in dataclasses.fields(instance) if field.init)
        return cls(type(instance), {name: getattr(instance, name) for name in fields})


class Code(str):
    """An expression that is already written."""


def _is_portable(module: object) -> bool:
    return str(module).partition(".")[0] in _PORTABLE and "compile_tasks" not in str(module)  # Inductor's own output


def _dotted(node: ast.expr) -> list[ast.expr]:
    """The nodes of `a`, `a.b` and `a.b.c`, for the last of these. Empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return (inner := _dotted(node.value)) and [*inner, node]
    return [node] if isinstance(node, ast.Name) else []


def _references(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[list[ast.expr]]:
    """Yields each dotted name that starts with a global."""
    if isinstance(node, ast.FunctionDef):
        inside = [inner for statement in node.body for inner in ast.walk(statement)]
        local = {one.id for one in inside if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
        local |= {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
        for child in ast.iter_child_nodes(node):
            yield from _references(child, hidden | local if child in node.body else hidden)
    elif isinstance(node, ast.expr) and (chain := _dotted(node)):
        if isinstance(chain[0], ast.Name) and isinstance(chain[0].ctx, ast.Load) and chain[0].id not in hidden:
            yield chain
    else:
        for child in ast.iter_child_nodes(node):
            yield from _references(child, hidden)


class Definitions:
    def __init__(self, reserved: list[str]) -> None:
        self.imports = ["import torch", "import triton", "import triton.language as tl"]
        self.blocks: list[str] = []
        self._held: dict[str, Any] = {**dict.fromkeys(reserved, self), "torch": torch, "triton": triton, "tl": tl}

    def fresh_name(self, wanted: str, value: Any = None) -> str:
        name, number = wanted, 1
        while name in self._held:
            name = f"{wanted}_{(number := number + 1)}"
        self._held[name] = value
        return name

    def name_for(self, value: Any, wanted: str) -> str:
        """Returns the global that holds a value, and defines it if there is none."""
        is_shared = isinstance(value, JITCallable | ModuleType | type | FunctionType)  # constants keep their own names
        for name, held in self._held.items():
            if held is value and (is_shared or name == wanted):
                return name
        name = self.fresh_name(wanted, value)
        if statement := self._import_of(value, name):
            self.imports.append(statement)
        else:
            self.blocks.append(self._definition(value, name))
        return name

    @staticmethod
    def _import_of(value: Any, name: str) -> str | None:
        if isinstance(value, ModuleType):
            if not _is_portable(value.__name__):
                raise CannotReproduceError(f"the kernel uses the whole module {value.__name__}")
            module, _, own = value.__name__.rpartition(".")
        elif callable(value) and not isinstance(value, tl.constexpr):
            module, own = str(getattr(value, "__module__", "")), getattr(value, "__name__", "")
            if not _is_portable(module) or getattr(sys.modules.get(module), own, None) is not value:
                return None
        else:
            return None
        return f"from {module} " * bool(module) + f"import {own}" + f" as {name}" * (name != own)

    def _definition(self, value: Any, name: str) -> str:
        if isinstance(value, JITCallable):
            return f"@{self._decorator(value)}\n{self._copy(value.src, value.get_capture_scope(), name)}"
        if isinstance(value, type) and issubclass(value, tuple):
            fields = list(getattr(value, "_fields", ()))
            return f"{name} = {self.name_for(sys.modules['collections'], 'collections')}.namedtuple({name!r}, {fields})"
        if not isinstance(value, type | FunctionType):
            return f"{name} = {self.expression(value)}"
        try:
            source = textwrap.dedent(inspect.getsource(value))
        except (OSError, TypeError):
            raise CannotReproduceError(f"the source of `{value.__name__}` is not at hand") from None
        return self._copy(source, vars(sys.modules[value.__module__]), name)

    def _decorator(self, function: Any) -> str:
        if not isinstance(function, JITFunction):
            return "triton.constexpr_function"
        language = self.name_for(sys.modules["triton.experimental.gluon"], "gluon") if function.is_gluon() else "triton"
        options = [f"{name}={value!r}" for name in _JIT_OPTIONS if (value := getattr(function, name, None))]
        return f"{language}.jit" + f"({', '.join(options)})" * bool(options)

    def _copy(self, source: str, scope: Mapping[str, Any], name: str) -> str:
        """Returns a definition's text, with this file's names for the definition itself and for its globals."""
        tree: Any = ast.parse(source).body[0]
        lines = [line.encode() for line in source.rstrip().split("\n")]  # Python counts columns in bytes
        edits = []
        for root, *attributes in _references(tree):
            node, wanted = root, ast.unparse(root)
            if wanted not in scope:
                continue
            value = scope[wanted]
            for attribute in attributes:  # a project's module is looked through
                if not isinstance(value, ModuleType) or _is_portable(value.__name__):
                    break
                node, wanted = attribute, ast.unparse(attribute).rpartition(".")[2]
                value = getattr(value, wanted, None)
            edits.append((node.lineno - 1, node.col_offset, node.end_col_offset, self.name_for(value, wanted)))
        for row, start, end, text in sorted(edits, reverse=True):
            lines[row] = lines[row][:start] + text.encode() + lines[row][end:]
        lines[tree.lineno - 1] = lines[tree.lineno - 1].replace(f" {tree.name}".encode(), f" {name}".encode(), 1)
        return b"\n".join(lines).decode()

    def expression(self, value: Any) -> str:
        if isinstance(value, Code):
            return value
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.expression(value.value)})"
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value))}.{value.name}"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if value is None or type(value) in (bool, int, str, bytes, torch.dtype):
            return repr(value)
        if isinstance(value, tl.pointer_type):
            return f"tl.pointer_type({self.expression(value.element_ty)})"
        if type(value) is tl.dtype:
            return repr(value).replace("triton.language.", "tl.")
        if isinstance(value, tuple | list | tl.tuple):
            items = ", ".join(map(self.expression, value))
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                return f"{self.expression(type(value))}({items})"
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, Construction):
            arguments = ", ".join(f"{name}={self.expression(one)}" for name, one in value.arguments.items())
            return f"{self.expression(value.maker)}({arguments})"
        if isinstance(value, JITCallable | type | FunctionType | ModuleType):
            return self.name_for(value, value.__name__.rpartition(".")[2])
        if dataclasses.is_dataclass(value):
            return self.expression(Construction.of(value))
        if hasattr(value, "__index__"):  # NumPy's integers
            return repr(int(value))
        raise CannotReproduceError(f"the launch has a {type(value).__name__}, which can't be written as code")
