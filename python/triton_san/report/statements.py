"""Finds the whole of a host statement that takes several lines, by which a baseline knows it however it is wrapped."""

import ast
import linecache
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from triton_san.report.finding import Finding, Frame


@lru_cache(16)
def _wrapped_statements(source: str) -> dict[int, str]:
    """The text of each simple statement of several lines, by each of those lines."""
    found: dict[int, str] = {}
    with suppress(SyntaxError, ValueError, RecursionError):  # the file has been edited since
        for node in ast.walk(ast.parse(source)):
            is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases")
            if is_simple and isinstance(node, ast.stmt) and node.end_lineno and node.end_lineno > node.lineno:
                found |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), ast.unparse(node))
    return found


def _with_code(frame: Frame) -> Frame:
    if frame.column or frame.code or not frame.source:
        return frame
    return replace(frame, code=_wrapped_statements("".join(linecache.getlines(frame.file))).get(frame.line, ""))


def with_whole_statements(finding: Finding) -> Finding:
    """Fills in `code` for the innermost frame of each site in host code."""
    sites = [replace(site, stack=[*map(_with_code, site.stack[:1]), *site.stack[1:]]) for site in finding.sites]
    return replace(finding, sites=sites)
