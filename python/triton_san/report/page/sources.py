"""The functions that the page lists, each line with its findings and its coverage.

A report holds only the faulty lines, so the rest is read from the Python files that it names. A file whose faulty
lines have changed since is left out.
"""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_san.report.coverage import FunctionCoverage, counted_functions
from triton_san.report.finding import Finding, Report

_LARGEST_FILE = 8 << 20


@dataclass(frozen=True)
class ListedLine:
    number: int
    text: str
    state: str  # "ran", "missed", or nothing for a line on which no statement starts
    has_idle_mask: bool  # a mask on it was never false
    findings: list[Finding]


@dataclass(frozen=True)
class Listing:
    name: str
    file: str
    lines: list[ListedLine]
    coverage: FunctionCoverage | None

    @property
    def finding_count(self) -> int:
        return len({id(finding) for line in self.lines for finding in line.findings})


def _read(file: str) -> tuple[list[str], list[ast.FunctionDef]]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if file.endswith(".py") and Path(file).is_file() and Path(file).stat().st_size <= _LARGEST_FILE:
            lines = linecache.getlines(file)
            return lines, [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.FunctionDef)]
    return [], []


def _in_file(
    file: str, faulty: dict[int, list[tuple[Finding, str]]], covered: dict[int, FunctionCoverage]
) -> Iterator[Listing]:
    lines, functions = _read(file)
    said = ((number, source) for number, found in faulty.items() for _, source in found if source)
    if any("".join(lines[number - 1 : number]).strip() != source.strip() for number, source in said):
        return
    spans = {function: range(function.lineno, (function.end_lineno or 0) + 1) for function in functions}
    owners = {number: function for function, span in spans.items() for number in span}  # the innermost comes last
    for function in {owners[number] for number in (*faulty, *covered) if number in owners}:
        coverage = covered.get(function.lineno)
        states = dict.fromkeys(coverage.lines, "missed") | dict.fromkeys(coverage.lines_run, "ran") if coverage else {}
        idle = {number for number, _ in coverage.masks - coverage.false_masks} if coverage else set()
        listed = [
            ListedLine(
                number,
                lines[number - 1].rstrip().removeprefix(" " * function.col_offset),
                states.get(number, ""),
                number in idle,
                list({id(finding): finding for finding, _ in faulty.get(number, ())}.values()),
            )
            for number in spans[function]
        ]
        yield Listing(function.name, file, listed, coverage)


def listings(report: Report, ranked: Sequence[Finding]) -> list[Listing]:
    """Returns the functions that have findings, and then the others that ran."""
    faulty: dict[str, dict[int, list[tuple[Finding, str]]]] = defaultdict(lambda: defaultdict(list))
    covered: dict[str, dict[int, FunctionCoverage]] = defaultdict(dict)
    for finding in ranked:
        for frame in (site.stack[0] for site in finding.sites if site.stack):
            faulty[frame.file][frame.line].append((finding, frame.source))
    for function in counted_functions(report.sections.get("coverage", [])):
        if function.lines_run:
            covered[function.file][function.line] = function
    found = [one for file in {*faulty, *covered} for one in _in_file(file, faulty[file], covered[file])]
    return sorted(found, key=lambda one: (not one.finding_count, one.file, one.lines[0].number))
