"""Builds a kernel that says which statement it is at, and what each variable becomes, as Python's own tracing would."""

import ast
from typing import Any

from triton_san.frontends.triton import lines
from triton_san.frontends.triton.host_calls import HostCallGenerator

STEPS_KEY = "triton_san_steps"  # among a backend's code generation functions, it asks for such a build


def _assigned(node: ast.AST) -> list[str]:
    targets = [*getattr(node, "targets", ()), *filter(None, [getattr(node, "target", None)])]
    targets += [item.optional_vars for item in getattr(node, "items", ()) if item.optional_vars]
    return [part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)]


class SteppingGenerator(HostCallGenerator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_stepped = STEPS_KEY in kwargs["codegen_fns"] and self.caller_context is None
        self._parents: dict[ast.AST, Any] = {}  # of each statement of the function

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if self._is_stepped and (self.is_kernel or lines.is_covered(self.jit_fn.__module__)):
            pairs = ((child, parent) for parent in ast.walk(node) for child in ast.iter_child_nodes(parent))
            self._parents = {child: parent for child, parent in pairs if isinstance(child, ast.stmt)}
        super().visit_FunctionDef(node)

    def call_JitFunction(self, fn: Any, args: Any, kwargs: Any, **options: Any) -> Any:
        result = super().call_JitFunction(fn, args, kwargs, **options)
        is_plain_call = (options.get("caller_context") or self.caller_context) is None
        if self._is_stepped and is_plain_call and lines.is_covered(fn.__module__):
            self.add_marker("leave")
        return result

    def _mark_variables(self, event: str, names: list[str], **facts: Any) -> None:
        variables = {name: self.lscope[name] for name in names if name in self.lscope}
        self.add_marker(event, variables, helper=None if self.is_kernel else self.jit_fn.__name__, **facts)

    def _mark_line(self, node: ast.stmt) -> None:
        bodies = [[first.lineno, first.col_offset] for first in getattr(node, "body", ())[:1]]
        self.add_marker("line", at=[node.lineno, node.col_offset], body=bodies[0] if bodies else None)

    def _open(self, parent: Any) -> None:
        if isinstance(parent, ast.FunctionDef):
            place = {"module": self.jit_fn.__module__, "file": self.file_name, "line": self.begin_line + 1}
            self._mark_variables("enter", self.jit_fn.arg_names, **place)
        elif names := _assigned(parent):
            self._mark_variables("set", names)

    def _close(self, parent: Any) -> None:
        if isinstance(parent, ast.For | ast.While):
            self._mark_line(parent)
        elif isinstance(parent, ast.FunctionDef) and self.is_kernel:
            self.add_marker("end")

    def visit(self, node: ast.AST | None) -> Any:
        if not (isinstance(node, ast.stmt) and (parent := self._parents.get(node))):
            return super().visit(node)
        if node is parent.body[0]:
            self._open(parent)
        self._mark_line(node)
        if isinstance(node, ast.Return):
            if self.is_kernel:
                self.add_marker("end")
            return super().visit(node)
        result = super().visit(node)
        if not hasattr(node, "body") and (names := _assigned(node)):
            self._mark_variables("set", names)
        if node is parent.body[-1]:
            self._close(parent)
        return result
