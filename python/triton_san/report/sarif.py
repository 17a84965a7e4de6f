"""The report in SARIF 2.1.0, for code-scanning services."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from triton_san import __version__
from triton_san.report import manual
from triton_san.report.finding import Finding, Frame, Report
from triton_san.report.kinds import KINDS
from triton_san.report.text import explanation

_ROOT = "SRCROOT"
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a stack that ASan or TSan printed
_SOURCE_FRAME = re.compile(r"^ *#\d+ (?:0x\w+ in )?(.+?) (/.+?):(\d+)\b", re.MULTILINE)
_LIBRARY = re.compile(r"^ *#\d+ .*\(([^()]+)\+0x\w+\)", re.MULTILINE)


def _plain(text: str) -> str:
    """Keeps `[text](target)` from being read as a link."""
    return text.replace("](", "] (")


def _artifact(file: str) -> dict[str, str]:
    path = Path(file).absolute()
    if path.is_relative_to(Path.cwd()):
        return {"uri": quote(bytes(path.relative_to(Path.cwd()))), "uriBaseId": _ROOT}
    return {"uri": path.as_uri()}


def _location(frame: Frame, label: str = "") -> dict[str, Any]:
    numbers = {"startLine": frame.line or 1, "startColumn": frame.column, "endColumn": frame.end_column}
    region = {name: number for name, number in numbers.items() if number}
    physical = {"artifactLocation": _artifact(frame.file), "region": region}
    location = {"physicalLocation": physical, "logicalLocations": [{"name": frame.function, "kind": "function"}]}
    return location | {"message": {"text": _plain(label)}} if label else location


def _stand_in(finding: Finding) -> Frame:
    """GitHub rejects the whole log if one result has no location, so a finding with no site gets the nearest thing."""
    report = finding.runtime_report or ""
    frames = [Frame(name, file, int(line)) for name, file, line in _SOURCE_FRAME.findall(report)]
    own = [frame for frame in frames if Path(frame.file).is_relative_to(Path.cwd())]
    libraries = [Frame(finding.kind, file, 0) for file in _LIBRARY.findall(report) if "libclang_rt" not in file]
    known = [*own, *filter(None, [finding.launched_at]), *libraries, *frames]
    return known[0] if known else Frame(finding.kind, "unknown-location", 0)


def _result(finding: Finding) -> dict[str, Any]:
    sites = [site for site in finding.sites if site.stack]
    places = [_location(site.stack[0], site.label) for site in sites] or [_location(_stand_in(finding))]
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
            "fullDescription": {"text": f"{kind.meaning} Reported under {' and '.join(kind.tools)}."},
            "help": {"text": manual.section(kind.name), "markdown": manual.section(kind.name)},
            "defaultConfiguration": {"level": kind.severity},
            "properties": {"tags": kind.tools},
        }
        for kind in KINDS.values()
    ]
    notices = [{"level": "warning", "message": {"text": _plain(reason)}} for reason in report.unchecked]
    run = {
        "tool": {"driver": {"name": "triton-san", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not notices, "toolExecutionNotifications": notices}],
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_result, report.findings)),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"
