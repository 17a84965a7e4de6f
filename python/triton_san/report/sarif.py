"""The report in SARIF 2.1.0, for code-scanning services."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from triton_san import __version__
from triton_san.report.finding import Finding, Frame, Report
from triton_san.report.kinds import KINDS
from triton_san.report.text import explanation

_ROOT = "SRCROOT"
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def _plain(text: str) -> str:
    """Keeps `[text](target)` from being read as a link."""
    return text.replace("](", "] (")


def _artifact(file: str) -> dict[str, str]:
    path = Path(file).absolute()
    if path.is_relative_to(Path.cwd()):
        return {"uri": quote(bytes(path.relative_to(Path.cwd()))), "uriBaseId": _ROOT}
    return {"uri": path.as_uri()}


def _location(frame: Frame, label: str = "") -> dict[str, Any]:
    region = {"startLine": frame.line, "startColumn": frame.column, "endColumn": frame.end_column}
    physical: dict[str, Any] = {"artifactLocation": _artifact(frame.file)}
    if frame.line:
        physical["region"] = {name: number for name, number in region.items() if number}
    location = {"physicalLocation": physical, "logicalLocations": [{"name": frame.function, "kind": "function"}]}
    return location | {"message": {"text": _plain(label)}} if label else location


def _result(finding: Finding) -> dict[str, Any]:
    sites = [site for site in finding.sites if site.stack]
    places = [_location(site.stack[0], site.label) for site in sites]
    stacks = [tuple(site.stack) for site in sites]
    return {
        "ruleId": finding.kind,
        "ruleIndex": list(KINDS).index(finding.kind),
        "level": finding.severity,
        "message": {"text": _plain("\n".join([finding.message, *explanation(finding)]))},
        "occurrenceCount": finding.count,
        "locations": places[:1],
        "relatedLocations": [{"id": number, **place} for number, place in enumerate(places[1:], 1)],
        "stacks": [{"frames": [{"location": _location(frame)} for frame in stack]} for stack in dict.fromkeys(stacks)],
    }


def render(report: Report) -> str:
    rules = [
        {
            "id": kind.name,
            "shortDescription": {"text": kind.meaning},
            "defaultConfiguration": {"level": kind.severity},
            "properties": {"tags": kind.tools},
        }
        for kind in KINDS.values()
    ]
    notices = [{"level": "warning", "message": {"text": _plain(reason)}} for reason in report.unchecked]
    run = {
        "tool": {"driver": {"name": "triton-san", "version": __version__, "rules": rules}},
        "automationDetails": {"id": f"triton-san/{report.tool}/"},
        "invocations": [{"executionSuccessful": not notices, "toolExecutionNotifications": notices}],
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_result, report.findings)),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"
