"""Compiles the statements of a kernel that Python must run: `print`, `breakpoint`, and a debugger's `set_trace`.

With TRITON_INTERPRET=1, a call of any plain Python function is one too. Each part of an argument that Triton can
compile is computed by the kernel. Python evaluates the rest, such as `x[0, :4]` or an f-string, on tensors.
"""

import ast
import builtins
import copy
import marshal
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

import triton.language as tl
from triton.compiler import code_generator
from triton.compiler.errors import CompilationError

from triton_san.frontends.triton import lines, markers
from triton_san.patching import Patches

BIND = "_triton_san_bind"  # a marker's code calls this with the function and its arguments

_DEBUGGER_ENTRY = "set_trace"

patches = Patches()


def wants_interpreter() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on")


def _is_host_function(value: Any) -> bool:
    if value is builtins.breakpoint or getattr(value, "__name__", None) == _DEBUGGER_ENTRY:
        return callable(value)
    return isinstance(value, FunctionType) and lines.is_covered(value.__module__) and not tl.core.is_builtin(value)


@patches.wrap("triton.runtime.jit:DependenciesFinder.record_reference", "let a kernel call a debugger")
def _record_reference(stock: Callable[..., None], finder: Any, value: Any, *args: Any, **kwargs: Any) -> None:
    if not (isinstance(value, FunctionType) and _is_host_function(value)):
        return stock(finder, value, *args, **kwargs)
    if value.__name__ != _DEBUGGER_ENTRY and not wants_interpreter():
        return stock(finder, value, *args, **kwargs)
    finder.hasher.update(marshal.dumps(value.__code__))  # an expression may call it while the kernel is compiled


def _has_settled_layout(value: Any) -> bool:
    return type(getattr(value.type, "layout", None)).__name__ != "AutoLayout"


def describe(value: Any, handles: list[Any]) -> dict[str, Any]:
    """Returns a front end's value as JSON data, and adds the handles of its tiles to a list."""
    value = value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tl.tuple | tuple | list):
        fields = getattr(getattr(value, "type", None), "fields", None) if isinstance(value, tl.tuple) else None
        return {"items": [describe(item, handles) for item in value], "fields": fields and list(fields)}
    if isinstance(value, tl.tensor) and value.handle is not None and _has_settled_layout(value):
        dtype, shape = value.dtype, [int(extent) for extent in value.shape]
        if dtype.is_ptr() and not dtype.element_ty.is_block():
            handles.append(value.handle)
            return {"tile": "int64", "shape": shape, "points_to": max(dtype.element_ty.primitive_bitwidth // 8, 1)}
        if dtype.is_int() or dtype.is_floating():
            handles.append(value.handle)
            return {"tile": dtype.name, "shape": shape}
    if value is None or type(value) in (bool, int, float, str):
        return {"literal": value}
    if type(value) is tl.dtype:
        return {"dtype": value.name}
    return {"text": str(value.type if isinstance(value, tl.core.base_value) else value)}


class _Lifter(ast.NodeTransformer):
    """Replaces each largest part of an expression that the kernel can compute by the name of a variable."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self.values: dict[str, Any] = {}

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Attribute(value=ast.Attribute(value=tile, attr="handle"), attr="data"):  # the interpreter's array
                return self.visit(tile)
            case ast.Constant() | ast.JoinedStr() | ast.FormattedValue() | ast.Starred() | ast.Slice() | ast.Tuple():
                return self.generic_visit(node)
        if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            try:
                value = self._generator.visit(node)
            except CompilationError:
                return self.generic_visit(node)
            is_local = isinstance(node, ast.Name) and node.id in self._generator.lscope
            if is_local or "text" not in describe(value, []):
                self.values[name := f"_triton_san_{len(self.values)}"] = value
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)


class HostCallGenerator(code_generator.CodeGenerator):
    notes: Any  # None unless the kernel is compiled for triton-san

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._imports: dict[str, str] = {}  # the statement that binds each name

    def add_marker(self, event: str, variables: dict[str, Any] | None = None, **facts: Any) -> None:
        handles: list[Any] = []
        described = {name: describe(value, handles) for name, value in (variables or {}).items()}
        prefix = markers.prefix_of(event, variables=described, **facts)
        self.builder.create_print(prefix, False, handles, [False] * len(handles))

    def _resolve(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._resolve(node.value), node.attr, None)
        if not isinstance(node, ast.Name) or node.id in self.lscope:
            return None
        return self.gscope.get(node.id, vars(builtins).get(node.id))

    def _event_for(self, call: ast.Call) -> str | None:
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id in self._imports:
            return "call"
        if (function := self._resolve(call.func)) is builtins.print:
            return None if any(keyword.arg == "hex" for keyword in call.keywords) else "print"
        return "call" if _is_host_function(function) else None

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        if not self.notes:
            return self.generic_visit(node)
        self._imports |= {(alias.asname or alias.name).partition(".")[0]: ast.unparse(node) for alias in node.names}

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        self.visit_Import(node)

    def _compiles_for_a_gpu(self, call: ast.Call, lifted: ast.Call, values: dict[str, Any]) -> bool:
        """There `print` is `tl.device_print`, which takes a fixed text and then values."""
        if call.keywords or not call.args:
            return False
        first, *others = lifted.args
        inside = (describe(values.get(node.id), []) for node in ast.walk(first) if isinstance(node, ast.Name))
        is_fixed = all("tile" not in described for described in inside)
        return is_fixed and all(isinstance(other, ast.Name | ast.Constant) for other in others)

    def visit_Expr(self, node: ast.Expr) -> None:
        call = node.value
        can_mark = self.notes and not isinstance(self.caller_context, lines.Mapped)
        if not (can_mark and isinstance(call, ast.Call) and (event := self._event_for(call))):
            return super().visit_Expr(node)
        lifter, lifted = _Lifter(self), copy.deepcopy(call)
        lifted.args, lifted.keywords = (list(map(lifter.visit, nodes)) for nodes in (lifted.args, lifted.keywords))
        is_portable = event == "print" and self._compiles_for_a_gpu(call, lifted, lifter.values)
        self.add_marker(
            event,
            lifter.values,
            code=ast.unparse(ast.Call(ast.Name(BIND), [lifted.func, *lifted.args], lifted.keywords)),
            imports=list(dict.fromkeys(self._imports.values())),
            module=self.jit_fn.__module__,
            file=self.file_name,
            line=self.begin_line + node.lineno,
            refused=None if is_portable else ast.unparse(call),
        )
