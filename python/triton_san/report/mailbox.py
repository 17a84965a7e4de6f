"""Connects a pytest process with whichever process launches a kernel for it, itself included.

`NAME.test` says which test is running, and `NAME.inbox` gains a line for each of that test's findings.
"""

from __future__ import annotations

import json
import os
from collections.abc import Hashable
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_san.report.finding import Finding, merge_findings

VARIABLE = "TRITON_SAN_MAILBOX"


@dataclass(frozen=True)
class RunningTest:
    id: str
    serial: int  # a test that runs again has the same id
    excused: list[str]  # the kinds that its markers expect or ignore


class Mailbox:
    def __init__(self, stem: str) -> None:
        self.stem = stem
        self._test, self._inbox = Path(f"{stem}.test"), Path(f"{stem}.inbox")
        self._collected = 0
        self._delivered: set[Hashable] = set()

    @classmethod
    def inherited(cls) -> Mailbox | None:
        return cls(os.environ[VARIABLE]) if VARIABLE in os.environ else None

    def announce(self, test: RunningTest | None) -> None:
        self._test.write_text(json.dumps(test and asdict(test)))

    def running_test(self) -> RunningTest | None:
        try:
            fields = json.loads(self._test.read_bytes())
        except (FileNotFoundError, ValueError):  # between two tests
            return None
        return fields and RunningTest(**fields)

    def deliver(self, test: RunningTest, finding: Finding) -> None:
        if (test.serial, finding.identity) in self._delivered:
            return
        self._delivered.add((test.serial, finding.identity))
        with self._inbox.open("ab", buffering=0) as inbox:  # one write, so that processes don't interleave
            inbox.write(json.dumps(finding.to_json()).encode() + b"\n")

    def collect(self) -> list[Finding]:
        """What has been delivered since the last call."""
        try:
            with self._inbox.open("rb") as inbox:
                inbox.seek(self._collected)
                *lines, unfinished = inbox.read().split(b"\n")
                self._collected = inbox.tell() - len(unfinished)
        except FileNotFoundError:
            return []
        return merge_findings(Finding.from_json(json.loads(line)) for line in lines)
