"""Groups a report's findings by cause, and ranks the causes so that the likeliest bug comes first.

Grouping changes only how findings are shown. Each is still counted, accepted and written to the JSON by itself.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from triton_san.report.finding import Finding, Site
from triton_san.report.kinds import ERROR, KINDS, Fact


@dataclass
class Cause:
    """The finding that shows a fault best, and those that the same fix is likely to mend."""

    lead: Finding
    followers: list[Finding] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [self.lead, *self.followers]


def rank(finding: Finding) -> tuple[bool, float, bool]:
    """Orders findings: those of the tests as written, then by how near the input is to a test's own, then errors."""
    invented = finding.invented
    return bool(invented), invented.distance if invented else 0, finding.severity != ERROR


def _place(site: Site) -> tuple[str, int, int]:
    return site.stack[0].file, site.stack[0].line, site.stack[0].column


def _own_keys(finding: Finding) -> Iterator[Hashable]:
    """Findings that share one of these are one fault, met through another argument, caller or expression."""
    sites = [site for site in finding.sites if site.stack]
    if not KINDS[finding.kind].two_sided:
        yield from ((finding.kind, *_place(site)[:2]) for site in sites[:1])
        return
    yield from ((finding.kind, site.argument, *_place(site)) for site in sites if site.access != "read")


def _runs(finding: Finding) -> Iterator[Hashable]:
    """Names each run of a kernel that had the finding."""
    invented = finding.invented and finding.invented.input
    return ((finding.kernel, invented, test) for test in finding.tests or [""])


def _derailed_keys(finding: Finding) -> Iterator[Hashable]:
    """What an error spoils: the accesses that it reaches, and the results of its kernel."""
    if finding.severity == ERROR and not KINDS[finding.kind].two_sided:
        yield from (_place(site) for site in (*finding.sites[1:], *finding.derails) if site.stack and site.access)
    if not finding.has(Fact.SYMPTOM) and (finding.severity == ERROR or finding.has(Fact.SPOILS_RESULTS)):
        yield from _runs(finding)


def _victim_keys(finding: Finding) -> Iterator[Hashable]:
    if finding.has(Fact.FOLLOWS_BAD_ADDRESS):
        yield from (_place(site) for site in finding.sites[:1] if site.stack)
    if finding.has(Fact.SYMPTOM):
        yield from _runs(finding)


def by_cause(findings: Iterable[Finding]) -> list[Cause]:
    """Returns the causes, likeliest first. No finding is listed beneath one whose input is further from the test's."""
    ranked = sorted(findings, key=rank)
    order = {id(finding): number for number, finding in enumerate(ranked)}
    causes: list[Cause] = []
    known: dict[Hashable, Cause] = {}
    # At one distance, what may be a consequence comes after what may be its cause.
    for finding in sorted(ranked, key=lambda one: (rank(one)[:2], one.has(Fact.SYMPTOM), any(_victim_keys(one)))):
        cause = next((known[key] for key in (*_victim_keys(finding), *_own_keys(finding)) if key in known), None)
        if cause:
            cause.followers.append(finding)
        else:
            causes.append(cause := Cause(finding))
        for key in (*_own_keys(finding), *_derailed_keys(finding)):
            known.setdefault(key, cause)
    return sorted(causes, key=lambda cause: min(order[id(finding)] for finding in cause.findings))
