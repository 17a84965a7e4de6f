"""What `--explore` tried. The JSON has an entry for each test, and the text joins those of one function."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from triton_san.report.sections import Section
from triton_san.report.text import counted

Entry = dict[str, Any]

_MOST_SHOWN = 3
_VALUES_LISTED = 4


def _some(words: Iterable[str], most: int, separator: str = "; ") -> str:
    distinct = list(dict.fromkeys(words))
    return separator.join(distinct[:most]) + f"{separator}and {len(distinct) - most} more" * (len(distinct) > most)


def _overview(inputs: Sequence[str]) -> str:
    """The values that each subject took, or their range."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for change in (change for one in inputs for change in one.split(",") if "=" in change):
        subject, _, value = change.partition("=")
        values[subject.rstrip("0123456789") if subject.startswith("@") else subject][value] = None
    parts = []
    for subject, taken in values.items():
        are_numbers = all(value.lstrip("-")[:1].isdecimal() for value in taken)
        ordered = sorted(taken, key=float) if are_numbers else list(taken)
        is_range = are_numbers and len(ordered) > _VALUES_LISTED
        parts.append(f"{subject} {f'{ordered[0]} to {ordered[-1]}' if is_range else ', '.join(ordered)}")
    dry = sum(one.endswith("@dry") for one in inputs)
    return "; ".join(parts + [counted(dry, "dry run")] * bool(dry))


def _by_reason(cases: Sequence[Entry]) -> str:
    first: dict[str, str] = {}
    for case in cases:
        first.setdefault(case["reason"], case["input"])
    return _some((f"{example} ({reason})" for reason, example in first.items()), _MOST_SHOWN)


def _block(function: str, entries: Sequence[Entry]) -> str:
    def every(key: str) -> list[Any]:
        return [one for entry in entries for one in entry.get(key, ())]

    seconds = sum(entry.get("seconds", 0) for entry in entries)
    lines = [f"explored {function}: {counted(len(entries), 'parameter set')}, {seconds:.0f} s"]
    for key, show in (("tried", _overview), ("refused", _by_reason), ("stopped", _by_reason)):
        lines += [f"  {key} {len(every(key))}: {show(every(key))}"] if every(key) else []
    if remembered := sum(entry.get("remembered", 0) for entry in entries):
        lines.append(f"  passed over {remembered}, which earlier runs of this same code had tried")
    reached = {*every("tried"), *(case["input"] for case in every("refused") + every("stopped"))}
    if unreached := [one for one in every("not_reached") if one not in reached]:  # another parameter set may have
        lines.append(f"  not reached in the budget: {_some(unreached, 2 * _MOST_SHOWN)}")
    if every("not_varied"):
        lines.append(f"  not varied: {_some(every('not_varied'), 3 * _MOST_SHOWN, ', ')}")
    if not all(entry.get("has_sizes", True) for entry in entries):
        lines.append("  it has no size that can be varied")
    if every("unchecked"):
        lines.append(f"  not checked: {_some(every('unchecked'), _MOST_SHOWN)}")
    return "\n".join(lines)


def _lines(entries: Sequence[Entry]) -> list[str]:
    explored: dict[str, list[Entry]] = defaultdict(list)
    left: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if "left_alone" in entry:
            left[entry["left_alone"]][entry["function"]] += 1
        else:
            explored[entry["function"]].append(entry)
    lines = [_block(function, found) for function, found in explored.items()]
    lines += [f"not explored, as {reason}: {_some(tests, _MOST_SHOWN, ', ')}" for reason, tests in left.items()]
    return [*lines, ""] if lines else []


def _summary(entries: Sequence[Entry]) -> str:
    explored = [entry for entry in entries if "left_alone" not in entry]
    tried = sum(len(entry["tried"]) for entry in explored)
    sized = sum(entry.get("has_sizes", True) for entry in explored)
    partly = f", and on {len(explored) - sized} more with no size to vary" * (sized < len(explored))
    return f"{counted(tried, 'other input')} tried on {sized} of {counted(len(entries), 'test')}{partly}"


def _settled(entry: Entry) -> Entry:
    """An input that ran with one autotune config is tried, even if the budget ended before it ran with all."""
    if not entry.get("not_reached"):
        return entry
    return entry | {"not_reached": [one for one in entry["not_reached"] if one not in entry.get("tried", ())]}


SECTION = Section(lambda parts: [_settled(entry) for part in parts for entry in part], _lines, _summary)
