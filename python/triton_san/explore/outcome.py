"""What came of running a test with one variant."""

from dataclasses import dataclass, field
from enum import Enum

from triton_san.explore.reach import Reach
from triton_san.report.finding import Finding


class Verdict(Enum):
    RAN = "ran"
    REFUSED = "refused"  # by the code under test, or by the test
    STOPPED = "stopped"  # it hung, crashed or was too large
    CUT = "cut"  # the budget ended first


@dataclass
class Outcome:
    verdict: Verdict = Verdict.STOPPED
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    reach: Reach = field(default_factory=Reach)
    members: dict[str, str] = field(default_factory=dict)  # the words for each numbered subject that was changed
    unchecked: list[str] = field(default_factory=list)
    seconds: float = 0
    is_late: bool = False  # it seemed to hang

    @property
    def ran(self) -> bool:
        return self.verdict == Verdict.RAN
