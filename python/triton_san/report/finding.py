"""A finding, and a run's report of them. The fields are those of the JSON format."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from triton_san.report import sections
from triton_san.report.kinds import ERROR, KINDS, Fact


def is_generated(file: str) -> bool:
    """Whether Inductor wrote a file, which it names by a digest of its text."""
    return re.search(r"(^|/)c[a-z2-7]{51}\.py$", file) is not None


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int
    column: int = 0  # from 1; 0 if unknown
    end_column: int = 0  # just past the expression, if that is known
    source: str = ""  # the whole line
    code: str = field(default="", compare=False)  # the whole expression or statement, if that takes several lines


@dataclass(frozen=True)
class Site:
    access: str | None  # "read", "write", or None if the site is no access
    argument: str | None
    program: list[int]
    stack: list[Frame]  # innermost first
    lanes: list[list[int]] = field(default_factory=list)  # the first and last of each run, in row-major order
    label: str = ""


@dataclass(frozen=True)
class Invented:
    """An input that `--explore` chose."""

    input: str  # as `--input` takes it
    description: str
    command: str  # that shows the finding again
    distance: float = 0  # from the test's own input, by which findings are ranked


@dataclass(frozen=True)
class TrailStep:
    """One line of a kernel on the way back from a stored element to the loads that it was computed from."""

    frame: Frame
    text: str  # such as "p[0, 0] = NaN, from qk[0, 0] = -inf and m[0] = -inf"
    passes_on: bool = False  # it only hands on a NaN that it was given


@dataclass(frozen=True)
class ProgramArea:
    """The rectangle of a picture's marks that one program computed or touched."""

    program: list[int]
    rows: list[int]  # the first and the last
    columns: list[int]


@dataclass(frozen=True)
class Picture:
    """A map of the elements of a tensor or the lanes of a tile. A mark shows the worst of a block of them."""

    subject: str
    marks: list[str]  # a row each: "o" is sound, "-" is masked off, and "X" is faulty
    block: list[int]  # the rows and columns of elements that a mark stands for
    fault: str  # what "X" means, such as "outside"
    areas: list[ProgramArea] = field(default_factory=list)


@dataclass(frozen=True)
class WrongElements:
    """Where a tensor differs from what it should be. The finding's `picture` is their map."""

    shape: list[int]
    count: int
    first: list[int]  # the index of the first wrong element
    value: str  # of that element, in wide arithmetic; a float's text, since JSON has no NaN
    expected: str
    pattern: str  # in words
    program: list[int] = field(default_factory=list)  # that wrote the first wrong element, if that is known
    programs: list[list[int]] = field(default_factory=list)  # the first 16 of those that wrote a wrong one
    program_count: int = 0
    tile: list[int] = field(default_factory=list)  # the shape of the store's tile


@dataclass(frozen=True)
class Finding:
    kind: str
    kernel: str
    message: str
    sites: list[Site]
    count: int = 1
    notes: list[str] = field(default_factory=list)
    lane_map: list[str] = field(default_factory=list)
    help: str | None = None
    grid: list[int] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)
    config: str | None = None  # the autotune config being tried
    launched_at: Frame | None = None
    tests: list[str] = field(default_factory=list)
    runtime_report: str | None = None  # what ASan or TSan printed
    invented: Invented | None = None
    ranks: list[int] = field(default_factory=list)  # of the processes that had it, in a distributed job
    wrong_elements: WrongElements | None = None

    severity: str = ""  # by default, that of its kind
    kernel_repr: str = ""  # the name that the kernel's `repr` gave this specialisation, if that is another
    derails: list[Site] = field(default_factory=list)  # the other accesses that the same fault reaches
    trail: list[TrailStep] = field(default_factory=list)  # from the first faulty element back to its loads
    picture: Picture | None = None
    reproducer: str = ""  # the script that `--reproducers` wrote

    def __post_init__(self) -> None:
        if not self.severity and self.kind in KINDS:
            object.__setattr__(self, "severity", KINDS[self.kind].severity)

    def has(self, fact: Fact) -> bool:
        return fact in KINDS[self.kind].facts

    @property
    def runtime_summary(self) -> str | None:
        return next((line for line in (self.runtime_report or "").splitlines() if line.startswith("SUMMARY: ")), None)

    @property
    def places(self) -> list[tuple[str | None, list[Frame]]]:
        """The argument and the frames of each site that tells this fault from others."""
        sites = self.sites if KINDS[self.kind].two_sided else self.sites[:1]
        # A host's line is one fault, whoever called it. A kernel's helper is compiled anew for each caller.
        return [(site.argument, site.stack if site.program else site.stack[:1]) for site in sites]

    @property
    def identity(self) -> Hashable:
        """Findings with one identity are reported as one."""
        per_argument = KINDS[self.kind].per_argument
        places = frozenset(
            (per_argument and argument, *((f.file, f.line, f.column) for f in stack)) for argument, stack in self.places
        )
        return self.kind, self.severity, self.kernel, places or self.message

    def with_derailed(self, others: Iterable[Finding]) -> Finding:
        """Adds the accesses that this same fault reaches in other findings, which are reported as this one."""
        if KINDS[self.kind].two_sided or not self.sites[1:]:
            return self
        identity = self.identity
        sites = [site for other in (self, *others) if other.identity == identity for site in other.sites[1:]]
        accesses = {(site.argument, *site.stack): site for site in sites if site.access}
        for own in self.sites:
            accesses.pop((own.argument, *own.stack), None)
        return replace(self, derails=list(accesses.values()))

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "severity": self.severity, **asdict(self)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Finding:
        """Passes over fields that a later release may have added."""
        import msgspec

        return msgspec.convert(values, cls)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Keeps the first of each identity, with the counts and tests of all."""
    merged: dict[Hashable, Finding] = {}
    for finding in findings:
        if first := merged.get(finding.identity):
            if first.invented and not finding.invented:  # a test as written is the better witness
                first, finding = finding, first
            tests = list(dict.fromkeys(first.tests + finding.tests))
            ranks = sorted({*first.ranks, *finding.ranks})
            finding = replace(first, count=first.count + finding.count, tests=tests, ranks=ranks)
        merged[finding.identity] = finding
    return list(merged.values())


@dataclass(frozen=True)
class Report:
    tool: str
    launches: int = 0
    kernels: list[str] = field(default_factory=list)  # those that were launched and checked
    findings: list[Finding] = field(default_factory=list)
    suppressed: int = 0
    unchecked: list[str] = field(default_factory=list)  # why something could not be checked
    sections: dict[str, Any] = field(default_factory=dict)  # see sections.py
    silenced: list[Finding] = field(default_factory=list, compare=False)  # the suppressed ones; not in the JSON
    status: int = 0  # the command's own
    root: str = ""  # of the checkout in which it ran
    merged: bool = False  # `merge` made it, and so can make it again

    @property
    def errors(self) -> int:
        return sum(finding.severity == ERROR for finding in self.findings)

    @property
    def warnings(self) -> int:
        return len(self.findings) - self.errors


def merge_reports(reports: Sequence[Report]) -> Report:
    return Report(
        "+".join(sorted({tool for report in reports for tool in report.tool.split("+")})),
        sum(report.launches for report in reports),
        sorted({kernel for report in reports for kernel in report.kernels}),
        merge_findings(finding for report in reports for finding in report.findings),
        sum(report.suppressed for report in reports),
        list(dict.fromkeys(reason for report in reports for reason in report.unchecked)),
        sections.join(report.sections for report in reports),
    )
