"""The report as one HTML page that needs no network. It reads without its script, which adds filters and copying.

The template escapes every value, so users' text stays text.
"""

from __future__ import annotations

import base64
import hashlib
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from triton_san import __version__
from triton_san.report import text
from triton_san.report.causes import Cause, by_cause
from triton_san.report.finding import Finding, Frame, Report
from triton_san.report.kinds import KINDS
from triton_san.report.page import pictures, sources
from triton_san.report.sections import section

_FOLDER = Path(__file__).parent
_OPEN_AT_FIRST = 3  # causes


def _pieces(frame: Frame) -> tuple[str, str, str]:
    """Splits a line into what is before the faulty expression, that expression, and the rest."""
    line = frame.source
    start = len(line) - len(line.lstrip())
    first, end = (frame.column - 1, frame.end_column - 1) if frame.column and frame.end_column else (start, len(line))
    return line[start:first], line[first:end], line[end:]


def _commands(finding: Finding) -> list[tuple[str, str]]:
    tool = KINDS[finding.kind].sought_by[0]
    commands = [("See it again", finding.invented.command)] if finding.invented else []
    if finding.tests and not finding.invented:
        commands.append(("Run its test", shlex.join(["triton-san", tool, "pytest", finding.tests[0]])))
    if finding.reproducer:
        commands.append(("Run it on a GPU", shlex.join(["python", finding.reproducer])))
    return [*commands, ("Read the manual", f"triton-san explain {finding.kind}")]


def _notes(finding: Finding) -> list[str]:
    """Leaves out the notes that the page shows in a form of their own."""
    command = text.printable(finding.invented.command) if finding.invented else ""
    return [note for note in text.explanation(finding) if not (command and note.endswith(command))]


def _searchable(cause: Cause) -> str:
    words = (
        word
        for one in cause.findings
        for word in (
            one.kind,
            one.kernel,
            one.message,
            *one.tests[:20],
            *(frame.file for site in one.sites for frame in site.stack),
        )
    )
    return " ".join(dict.fromkeys(words)).lower()


def _digest(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


def render(report: Report) -> str:
    import jinja2
    from markupsafe import Markup

    def as_text(value: Any) -> Any:
        return text.printable(value) if type(value) is str else value

    causes = by_cause(report.findings)
    by_kernel: dict[str, list[Cause]] = {}
    for cause in causes:
        by_kernel.setdefault(cause.lead.kernel, []).append(cause)
    ranked = [finding for cause in causes for finding in cause.findings]
    numbers = {id(finding): number for number, finding in enumerate(ranked, 1)}
    style, script = ((_FOLDER / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        place=text.place,
        path=text.shown_path,
        counted=text.counted,
        pieces=_pieces,
        commands=_commands,
        notes=_notes,
        searchable=_searchable,
        number=lambda finding: numbers[id(finding)],
        outline=pictures.outline,
        extent=pictures.extent,
        shell=shlex.join,
    )
    others = (
        line for name, value in report.sections.items() if name != "explored" for line in section(name).lines(value)
    )
    return environment.get_template("page.html.jinja").render(
        report=report,
        version=__version__,
        summary=text.summary(report),
        by_kernel=by_kernel,
        open_at_first={id(cause) for cause in causes[:_OPEN_AT_FIRST]},
        cause_count=len(causes),
        identify=id,
        kinds=sorted(Counter(finding.kind for finding in report.findings).items()),
        listings=sources.listings(report, ranked),
        explored=report.sections.get("explored", []),
        remarks=list(filter(None, others)),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
    )
