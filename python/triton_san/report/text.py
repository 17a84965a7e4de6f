"""The report as people read it."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from triton_san.report.causes import Cause, by_cause
from triton_san.report.finding import Finding, Frame, Report, Site, is_generated
from triton_san.report.kinds import ERROR
from triton_san.report.sections import section

_RED, _YELLOW, _BLUE, _BOLD = "1;31", "1;33", "1;34", "1"
_STEERING = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_TESTS_NAMED = 3
_LINES_LISTED = 20
_FOLLOWERS_LISTED = 4
_STEPS_SHOWN = 8
_WIDEST_CODE = 52


@dataclass(frozen=True)
class Style:
    colour: bool = False
    raw: bool = False  # show the sanitizer runtime's whole report
    is_full: bool = False  # show every finding in full, however many there are

    def paint(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{printable(text)}\x1b[0m" if self.colour else printable(text)


def printable(text: str) -> str:
    """The text on one line, with escapes for whatever could steer a terminal or a CI service's log."""
    return _STEERING.sub(lambda found: found[0].encode("unicode_escape").decode(), text).replace("##[", "#\\x23[")


def printable_lines(text: str) -> str:
    """As `printable`, for text of several lines."""
    lines = (re.sub(r"^(\s*):(?=:)", r"\1\\x3a", printable(line)) for line in text.split("\n"))
    return "\n".join(lines)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 'ss')) else 's'}"


def at_most(lines: list[str], what: str) -> list[str]:
    more = len(lines) - _LINES_LISTED
    return lines[:_LINES_LISTED] + [f"... and {more} more {what}, which --json lists"] * (more > 0)


def shown_path(file: str) -> str:
    return str(Path(file).relative_to(Path.cwd())) if Path(file).is_relative_to(Path.cwd()) else file


def place(frame: Frame) -> str:
    return printable(
        f"{shown_path(frame.file)}:{frame.line}{f':{frame.column}' if frame.column else ''} in {frame.function}"
    )


def explanation(finding: Finding) -> list[str]:
    lines = list(finding.notes)
    if finding.config:
        lines.append(f"with the autotune config {finding.config}")
    if finding.launched_at:
        lines.append(f"launched at {place(finding.launched_at)}")
    if finding.ranks:
        lines.append(f"on rank{'s' * (len(finding.ranks) > 1)} {', '.join(map(str, finding.ranks))}")
    if finding.tests:
        more = len(finding.tests) - _TESTS_NAMED
        lines.append(f"in {', '.join(finding.tests[:_TESTS_NAMED])}{f' and {more} more' if more > 0 else ''}")
    if finding.count > 1:
        lines.append(f"happened {finding.count} times")
    if finding.reproducer:
        lines.append(f"reproducer: {finding.reproducer}")
    if finding.help:
        lines.append(f"help: {finding.help}")
    return list(map(printable, lines))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in printable(text).expandtabs(4)
    )


def _excerpt(site: Site, margin: str, accent: str, style: Style) -> list[str]:
    frame, bar = site.stack[0], style.paint(_BLUE, "|")
    lines = [f"{margin}{style.paint(_BLUE, '-->')} {place(frame)}"]
    if frame.source:
        whole_line = len(frame.source) - len(frame.source.lstrip()), len(frame.source)
        first, end = (frame.column - 1, max(frame.end_column - 1, 0)) if frame.column else whole_line
        start = _width(frame.source[:first])
        carets = "^" * max(_width(frame.source[:end]) - start, 1)
        lines += [
            f"{margin} {bar}",
            f"{style.paint(_BLUE, str(frame.line).rjust(len(margin)))} {bar} {printable(frame.source).expandtabs(4)}",
            f"{margin} {bar} {' ' * start}{style.paint(accent, f'{carets} {site.label}'.rstrip())}",
        ]
    elif site.label:
        lines.append(f"{margin} = {printable(site.label)}")
    return lines + [f"{margin} = called from {place(caller)}" for caller in site.stack[1:]]


def _trail(finding: Finding, margin: str) -> list[str]:
    """A long trail first loses the lines that only pass a NaN on, and then its end."""
    spare = [step for step in finding.trail[1:] if step.passes_on][: max(len(finding.trail) - _STEPS_SHOWN, 0)]
    steps = [step for step in finding.trail if step not in spare][:_STEPS_SHOWN]
    if not steps:
        return []
    codes = [printable(step.frame.source.strip()) for step in steps]
    codes = [code if len(code) <= _WIDEST_CODE else f"{code[: _WIDEST_CODE - 3]}..." for code in codes]
    digits, width = max(len(str(step.frame.line)) for step in steps), max(map(len, codes))
    rows = [
        f"{margin}   {step.frame.line:>{digits}} | {code:{width}}  {printable(step.text)}"
        for step, code in zip(steps, codes, strict=True)
    ]
    left_out = len(finding.trail) - len(steps)
    more = f" ({counted(left_out, 'more line')} in --html and --json)" if left_out else ""
    return [f"{margin} = following the first such element back{more}:", *rows]


def _beneath(finding: Finding, followers: Sequence[Finding], margin: str) -> list[str]:
    accesses = (site for site in finding.derails if site.stack)
    lines = [f"it also derails the {site.access} of `{site.argument}` at {place(site.stack[0])}" for site in accesses]
    lines += [f"same cause: {one_line(follower, Style())}" for follower in followers]
    if len(lines) > _FOLLOWERS_LISTED + 1:
        lines[_FOLLOWERS_LISTED:] = [f"and {len(lines) - _FOLLOWERS_LISTED} more, which --html and --json list"]
    return [f"{margin} = {printable(line)}" for line in lines]


def render_finding(finding: Finding, style: Style | None = None, followers: Sequence[Finding] = ()) -> str:
    style = style or Style()
    accent = _RED if finding.severity == ERROR else _YELLOW
    sites = [site for site in finding.sites if site.stack]
    margin = " " * max([2, *(len(str(site.stack[0].line)) for site in sites)])
    lines = [style.paint(accent, f"{finding.severity}[{finding.kind}]") + style.paint(_BOLD, f": {finding.message}")]
    for index, site in enumerate(sites):
        lines += _excerpt(site, margin, _BLUE if index else accent, style)
    notes = [f"{margin} = {note}" for note in explanation(finding)]
    lines += [
        *notes[:1],
        *(f"{margin}   {printable(row)}" for row in finding.lane_map),
        *_trail(finding, margin),
        *notes[1:],
    ]
    lines += _beneath(finding, followers, margin)
    if finding.runtime_report and (style.raw or not sites):
        lines.append(printable_lines(finding.runtime_report.strip("\n")))
    elif finding.runtime_summary:
        lines.append(printable(finding.runtime_summary))
    return "\n".join(lines) + "\n"


def _where(finding: Finding) -> str:
    """Of a generated kernel, the user's line says more."""
    stack = next((site.stack for site in finding.sites if site.stack), [])
    frames = [frame for frame in stack if not is_generated(frame.file)] or stack
    return f"{place(frames[0])}: " if frames else ""


def headline(finding: Finding, style: Style) -> str:
    """One line, for a finding that has been shown in full."""
    severity = style.paint(_RED if finding.severity == ERROR else _YELLOW, finding.severity)
    return f"{severity}: {_where(finding)}{printable(finding.message)} ({finding.kind})"


def one_line(finding: Finding, style: Style, followers: Sequence[Finding] = ()) -> str:
    """One line, for a finding that is not shown in full."""
    kind = style.paint(_RED if finding.severity == ERROR else _YELLOW, f"{finding.severity}[{finding.kind}]")
    remarks = [f"with {finding.invented.input}"] if finding.invented else []
    remarks += [f"and {len(followers)} more of the same cause"] if followers else []
    ending = f" ({', '.join(remarks)})" if remarks else ""
    return f"{kind}: {_where(finding)}{printable(finding.message + ending)}"


def render_cause(cause: Cause, style: Style) -> str:
    """In full, with its other findings in full too if the style asks for everything."""
    if style.is_full:
        return "\n".join(render_finding(finding, style) for finding in cause.findings)
    return render_finding(cause.lead, style, cause.followers)


def summary(report: Report) -> str:
    counts = [counted(report.errors, "error"), counted(report.warnings, "warning")]
    counts += [f"{report.suppressed} suppressed"] * bool(report.suppressed)
    work = f"{counted(len(report.kernels), 'kernel')}, {counted(report.launches, 'launch')}"
    caveat = (
        "no Triton kernel ran, so nothing was checked"
        if not report.launches
        else "NOT everything was checked" * bool(report.unchecked)
    )
    remarks = [*(section(name).summary(value) for name, value in report.sections.items()), caveat]
    return printable("; ".join([f"triton-san {report.tool}: {', '.join(counts)} in {work}", *filter(None, remarks)]))


def render(report: Report, style: Style) -> str:
    return "\n".join([*(render_cause(cause, style) for cause in by_cause(report.findings)), ending(report, style)])


def ending(report: Report, style: Style) -> str:
    """What follows the findings."""
    parts = [f"{style.paint(_YELLOW, 'not checked')}: {printable(reason)}\n" for reason in report.unchecked]
    parts += [printable_lines(line) for name, value in report.sections.items() for line in section(name).lines(value)]
    return "\n".join([*parts, summary(report)]) + "\n"
