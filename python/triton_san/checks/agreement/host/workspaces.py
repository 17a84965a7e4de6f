"""Tells a workspace, whose contents may follow the config, from a result. It reads the code that makes the launch."""

import ast
import linecache
import re

import torch

from triton_san.process.callers import running_user_frame

_COMBINES = re.compile(r"(nan|logsum|cum)?(sum|exp|mean|a?max|a?min|prod|norm)|.*(reduce|merge|combine).*")


def _function_at(file: str, line: int) -> ast.Module | ast.FunctionDef:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])
    around = [
        one
        for one in ast.walk(tree)
        if isinstance(one, ast.FunctionDef) and one.lineno <= line <= (one.end_lineno or 0)
    ]
    return max(around, key=lambda one: one.lineno) if around else tree


def _is_combining(call: ast.Call) -> bool:
    """Whether it is a reduction, or the launch of another kernel."""
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    return isinstance(call.func, ast.Subscript) or bool(_COMBINES.fullmatch(name))


def is_workspace(tensor: torch.Tensor) -> bool:
    """Whether the function that is launching the kernel asks which config won, or goes on to combine the tensor."""
    if not (frame := running_user_frame()):
        return False
    function, address = _function_at(frame.f_code.co_filename, frame.f_lineno), tensor.untyped_storage().data_ptr()
    nodes = list(ast.walk(function))
    if any(getattr(node, "attr", None) == "best_config" for node in nodes):
        return True
    names = {
        name
        for name, value in frame.f_locals.items()
        if type(value) is torch.Tensor
        and torch._C._has_storage(value)
        and value.untyped_storage().data_ptr() == address
    }
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    if any(getattr(one, "id", None) in names for value in returned for one in getattr(value, "elts", [value])):
        return False
    later = [node for node in nodes if isinstance(node, ast.Call) and node.lineno > frame.f_lineno]
    return any(getattr(one, "id", None) in names for call in filter(_is_combining, later) for one in ast.walk(call))
