"""Faults that ASan or TSan found by itself, as in host code."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from triton_san.checks.check import Check
from triton_san.diagnosis import verdicts
from triton_san.report import kinds
from triton_san.report.finding import Finding, merge_findings
from triton_san.report.text import printable_lines

_TALLY = re.compile(r"ThreadSanitizer: reported \d+ warnings\n")
_SUMMARY = re.compile(r"^SUMMARY: (.*)\n?", re.MULTILINE)


def _read_logs(paths: Iterable[Path]) -> list[Finding]:
    """What the sanitizer runtime printed that no kernel's finding accounts for."""
    findings = []
    for path in paths:
        *parts, rest = _SUMMARY.split(verdicts.unclaimed(path))
        for text, summary in zip(parts[::2], parts[1::2], strict=True):
            findings.append(Finding("sanitizer-report", "", summary, [], runtime_report=f"{text}SUMMARY: {summary}"))
        if not parts:
            sys.stderr.write(printable_lines(_TALLY.sub("", rest)))
    return merge_findings(findings)


CHECK = Check(kinds=[kinds.SANITIZER_REPORT], read_logs=_read_logs)
