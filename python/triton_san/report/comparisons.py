"""The report's section on the comparisons that a wide run saw. An entry counts those with one place and verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from triton_san.report.sections import Section
from triton_san.report.text import at_most, counted

Entry = dict[str, Any]

NAME = "comparisons"
AGREES, APPROXIMATE, WRONG, IMPRECISE = "agrees", "approximate", "wrong", "imprecise"
ROUNDING, EXPLAINED, NOT_JUDGED = "rounding", "explained", "not judged"

_LINES = {
    APPROXIMATE: "approximation: the two sides at {place} differ in float64 too, by {detail} of the largest value",
    ROUNDING: "the comparison at {place} holds in float64, and fails from rounding: {detail}",
    EXPLAINED: "the comparison at {place} is spoilt by {detail}",
    NOT_JUDGED: "not judged: the comparison at {place}: {detail}",
}


def entry(place: str, verdict: str, detail: str = "", has_failed: bool = False) -> Entry:
    return {"place": place, "verdict": verdict, "detail": detail, "failed": has_failed, "count": 1}


def publish(entries: Sequence[Entry]) -> None:
    """Adds a wide run's entries to the report."""
    from triton_san.report.recorder import recorder

    if entries:
        recorder.add_fact(NAME, _join([entries]))
    if any(one["verdict"] == NOT_JUDGED for one in entries):
        recorder.note_unchecked("the results of the comparisons that are listed as not judged")


def of_invented_input(entries: Sequence[Entry]) -> list[Entry]:
    """These are only counted. The findings say what came of them, and the test's own input says what was left out."""
    return _join([[one | {"place": "", "failed": False} for one in entries]])


def _join(parts: Sequence[Sequence[Entry]]) -> list[Entry]:
    """Keeps the largest error of an approximation, and the first detail of any other verdict."""
    joined: dict[tuple[str, str, bool], Entry] = {}
    for one in (one for part in parts for one in part):
        known = joined.setdefault((one["place"], one["verdict"], one["failed"]), one | {"count": 0})
        known["count"] += one["count"]
        if one["verdict"] == APPROXIMATE:
            known["detail"] = max(known["detail"], one["detail"], key=float)
    return list(joined.values())


def _lines(entries: Sequence[Entry]) -> list[str]:
    return at_most(
        [_LINES[one["verdict"]].format_map(one) for one in entries if one["place"] and one["verdict"] in _LINES],
        "comparisons",
    )


def _summary(entries: Sequence[Entry]) -> str:
    counts: Counter[bool] = Counter()
    for one in entries:
        counts[one["verdict"] != NOT_JUDGED] += one["count"]
    return f"{counts[True]} of {counted(counts.total(), 'comparison')} judged" if entries else ""


SECTION = Section(_join, _lines, _summary)
