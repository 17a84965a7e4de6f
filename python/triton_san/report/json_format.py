"""The JSON report. Fields may be added to format 1; none may go or change its meaning."""

import json
from dataclasses import replace

from triton_san import __version__
from triton_san.report import sections
from triton_san.report.finding import Report
from triton_san.report.kinds import ERROR, KINDS, WARNING

FORMAT = 1

_OPTIONAL = {"kernels", "suppressed", "unchecked", "status", "root", "merged"}


def render(report: Report) -> str:
    document = {
        "format": FORMAT,
        "version": __version__,
        "tool": report.tool,
        "status": report.status,
        "root": report.root,
        "merged": report.merged,
        "launches": report.launches,
        "kernels": report.kernels,
        "suppressed": report.suppressed,
        "unchecked": report.unchecked,
        "findings": [finding.to_json() for finding in report.findings],
        **report.sections,
    }
    return json.dumps(document, indent=1) + "\n"


def _number(text: str) -> float:
    """JSON has one kind of number, and some programs write a whole one as 5.0."""
    return int(number) if (number := float(text)).is_integer() else number


def parse(data: bytes) -> Report:
    import msgspec

    try:
        document = json.loads(data, parse_float=_number)
        if document["format"] > FORMAT:
            raise ValueError(f"it has format {document['format']}, and this triton-san reads up to {FORMAT}")
        names = "tool", "launches", "findings", *(_OPTIONAL & document.keys())
        report = msgspec.convert({name: document[name] for name in names}, Report)
        if unknown := {finding.kind for finding in report.findings} - KINDS.keys():
            raise ValueError(f"it has kinds that this triton-san doesn't know: {', '.join(sorted(unknown))}")
        if wrong := {finding.severity for finding in report.findings} - {ERROR, WARNING}:
            raise ValueError(f"it has the severity {min(wrong)!r}")
        parts = {name: sections.validated(name, document[name]) for name in sections.INDEX if name in document}
        return replace(report, sections=parts)
    except (
        KeyError,
        TypeError,
        AttributeError,
        UnicodeDecodeError,
        RecursionError,
        json.JSONDecodeError,
        msgspec.ValidationError,
    ) as error:
        raise ValueError(f"it is not a triton-san report ({error!r})") from error
