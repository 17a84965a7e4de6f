"""The JSON report. Fields may be added to format 1; none may go or change its meaning."""

import json

from triton_san import __version__
from triton_san.report import sections
from triton_san.report.finding import Finding, Report
from triton_san.report.kinds import KINDS

FORMAT = 1


def render(report: Report) -> str:
    document = {
        "format": FORMAT,
        "version": __version__,
        "tool": report.tool,
        "launches": report.launches,
        "kernels": report.kernels,
        "suppressed": report.suppressed,
        "unchecked": report.unchecked,
        "findings": [finding.to_json() for finding in report.findings],
        **report.sections,
    }
    return json.dumps(document, indent=1) + "\n"


def parse(data: bytes) -> Report:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise ValueError(f"it has format {document['format']}, and this triton-san reads up to {FORMAT}")
        findings = [Finding.from_json(finding) for finding in document["findings"]]
        if unknown := {finding.kind for finding in findings} - KINDS.keys():
            raise ValueError(f"it has kinds that this triton-san doesn't know: {', '.join(sorted(unknown))}")
        optional = {name: document[name] for name in ("kernels", "suppressed", "unchecked") if name in document}
        parts = sections.join([{name: document[name] for name in sections.INDEX if name in document}])
        return Report(document["tool"], document["launches"], findings=findings, sections=parts, **optional)
    except (KeyError, TypeError, AttributeError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is not a triton-san report ({error!r})") from error
