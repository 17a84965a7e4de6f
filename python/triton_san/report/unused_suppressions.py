"""The report's section on suppressions that silenced nothing."""

import ast
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from triton_san.report import suppressions
from triton_san.report.finding import Frame, Report
from triton_san.report.sections import Section
from triton_san.report.text import at_most, place

_LABEL = re.compile(r"(\S+) \((.*):(\d+)\)")


def _lines_of(name: str, file: str, line: int) -> range:
    """Of the function that starts there, if its file has any such comment."""
    source = "".join(linecache.getlines(file))
    with suppress(SyntaxError):  # it has been edited since
        for node in ast.walk(ast.parse(source)) if suppressions.COMMENT.search(source) else ():
            if isinstance(node, ast.FunctionDef) and node.name == name:
                first = min((one.lineno for one in node.decorator_list), default=node.lineno)
                lines = range(first, (node.end_lineno or 0) + 1)
                if line in lines:
                    return lines
    return range(0)


def _comments(kernels: Sequence[str]) -> Iterator[tuple[str, Frame]]:
    """Each kind that a comment ignores, in the kernels that ran."""
    for label in filter(None, map(_LABEL.fullmatch, kernels)):
        name, file = label[1], label[2]
        for line in _lines_of(name, file, int(label[3])):
            for kind in suppressions.kinds_in_comment(linecache.getline(file, line)):
                yield kind, Frame(name, file, line)


def with_section(report: Report, options: Mapping[str, Any]) -> Report:
    """For the report of one tool's run, which still has the findings that were silenced."""
    verdicts: dict[str, bool] = {}
    is_sought = cache(lambda kind: suppressions.is_sought(kind, report.tool, options))
    names = [(finding.kind, suppressions.names_of(finding)) for finding in report.silenced]
    for kind, pattern in options["suppressions"]:
        if pattern != suppressions.ANY:  # that is --disable, which promises no finding
            used = any(kind in (suppressions.ANY, one) and suppressions.matches(pattern, its) for one, its in names)
            if used or is_sought(kind):
                verdicts[f"{kind}:{pattern}"] = used
    silenced = {(one.kind, f.file, f.line) for one in report.silenced for site in one.sites for f in site.stack}
    for kind, frame in _comments(report.kernels):
        used = (kind, frame.file, frame.line) in silenced
        if used or is_sought(kind):
            verdicts[f"ignore[{kind}] at {place(frame)}"] = used
    value = {"matched": [one for one in verdicts if verdicts[one]], "unmatched": list(verdicts)}
    return replace(report, sections=report.sections | {"suppressions": _join([value])}) if verdicts else report


def _join(parts: Sequence[Any]) -> dict[str, list[str]]:
    matched, listed = (dict.fromkeys(one for part in parts for one in part[name]) for name in ("matched", "unmatched"))
    return {"matched": list(matched), "unmatched": [one for one in listed if one not in matched]}


def _lines(value: Any) -> list[str]:
    return at_most([f"suppression no longer matches: {one}" for one in value["unmatched"]], "unused suppressions")


SECTION = Section(_join, _lines)
