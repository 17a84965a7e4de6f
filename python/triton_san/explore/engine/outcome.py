"""What came of running a test with one variant."""

import marshal
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType
from typing import TYPE_CHECKING, Any

from triton_san.explore.engine.profile import LaunchProfile, WrittenHabits
from triton_san.explore.engine.variant import Value
from triton_san.report.finding import Finding

if TYPE_CHECKING:
    from triton_san.host.wide.judge import Judged


class Verdict(Enum):
    RAN = "ran"
    REFUSED = "refused"  # by the code under test, or by the test
    STOPPED = "stopped"  # it hung, crashed or was too large
    CUT = "cut"  # the budget ended first
    FAILED = "failed"  # triton-san could not run it, which says nothing about the input


@dataclass(frozen=True)
class CallSites:
    """Whose code led to the launches of a test as written. It crosses from a fork as `marshal` data."""

    test_lines: dict[CodeType, set[int]]  # the lines of the test's own code
    under_test: set[CodeType]
    own_kernels: set[str]  # those that the test's body launches itself

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_call_sites, (marshal.dumps((self.test_lines, self.under_test, self.own_kernels)),)


def _load_call_sites(data: bytes) -> CallSites:
    return CallSites(*marshal.loads(data))


@dataclass
class Outcome:
    verdict: Verdict = Verdict.STOPPED
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    reach: LaunchProfile = field(default_factory=LaunchProfile)
    members: dict[str, str] = field(default_factory=dict)  # the words for each numbered subject that was changed
    unchecked: list[str] = field(default_factory=list)
    seconds: float = 0
    is_late: bool = False  # it seemed to hang
    is_too_large: bool = False  # it passed its bound on memory
    call_sites: CallSites | None = None  # only for the test as written
    habits: WrittenHabits = field(default_factory=WrittenHabits)  # likewise
    offers: list[tuple[str, Value]] = field(default_factory=list)  # changes that the code under test seems to take
    judged: "Judged | None" = None  # what its wide run made of the comparisons

    @property
    def ran(self) -> bool:
        return self.verdict == Verdict.RAN
