"""A baseline: the findings that a project has accepted for now, and the report's section about them.

An entry names a fault by its code, and not by its line or the checkout's path. It accepts one place, so that a copy
of an old fault is a new one.
"""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from pathlib import Path
from typing import Any

import msgspec

from triton_san.report import checkouts
from triton_san.report.finding import Finding, Frame, merge_findings
from triton_san.report.kinds import KINDS
from triton_san.report.sections import Section
from triton_san.report.text import at_most

FORMAT = 1

_LARGEST_BYTES = 32 << 20
# What differs between two runs in a sanitizer's summary: folders, offsets, lines and build ids
_INCIDENTAL = re.compile(r"/[^\s()]*/|\+?0x[0-9a-f]+|(:\d+)+\b| \(BuildId: \w+\)")


class ListedSite(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str  # the end of its path
    function: str
    code: str
    argument: str | None = None
    called_from: tuple[ListedSite, ...] = ()


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    kernel: str
    sites: tuple[ListedSite, ...]
    message: str = ""  # only for a finding that has no site
    reason: str = ""  # for people to fill in


class _Version(msgspec.Struct):
    format: int


class _File(_Version):
    entries: list[Entry]


def read(path: Path) -> list[Entry]:
    """Raises ValueError, with the cause, for a file that is damaged."""
    with path.open("rb") as file:
        data = file.read(_LARGEST_BYTES + 1)
    if len(data) > _LARGEST_BYTES:
        raise ValueError(f"it is larger than {_LARGEST_BYTES >> 20} MiB")
    if re.search(rb"^(<{7}|>{7})", data, re.MULTILINE):
        raise ValueError("it has the marks of a merge conflict")
    if not data.strip():
        raise ValueError("it is empty")
    try:
        document = json.loads(data)
        if (version := msgspec.convert(document, _Version, strict=False).format) != FORMAT:
            raise ValueError(f"it has format {version}, and this triton-san reads format {FORMAT}")
        entries = msgspec.convert(document, _File, strict=False).entries
    except (json.JSONDecodeError, UnicodeDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"it is damaged, or is not a baseline ({error})") from None
    if unknown := {entry.kind for entry in entries} - KINDS.keys():
        raise ValueError(f"it has kinds that this triton-san doesn't know: {', '.join(sorted(unknown))}")
    return entries


def render(entries: Iterable[Entry]) -> bytes:
    def order(entry: Entry) -> tuple[list[str], str, str]:
        return [site.file for site in entry.sites[:1]], entry.kernel, repr(entry)

    document = msgspec.to_builtins(_File(FORMAT, sorted(entries, key=order)))
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _first_line(frame: Frame) -> str:
    text = frame.source[frame.column - 1 : frame.end_column - 1] if frame.column and frame.end_column else frame.source
    return re.sub(r"""(?:("[^"]*"|'[^']*')|#.*)""", r"\1", text).strip()  # without its comment


@lru_cache(4096)
def _normal_form(code: str) -> str:
    """The code without what a formatter may change: spaces, quotes, brackets and trailing commas."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = ast.unparse(ast.parse(code))
    return "".join(code.split()).replace('"', "'")


def _is_same_code(listed: str, frame: Frame) -> bool:
    """An entry or a report may hold only the first line of a call that takes several."""
    wanted, first, whole = map(_normal_form, (listed, _first_line(frame), frame.code or _first_line(frame)))
    shorter, longer = sorted((wanted, whole), key=len)
    return wanted in (first, whole) or (shorter.count("(") > shorter.count(")") and longer.startswith(shorter))


def _is_at(place: ListedSite, argument: str | None, stack: Sequence[Frame]) -> bool:
    places = place, *place.called_from
    return (argument, len(stack)) == (place.argument, len(places)) and all(
        one.function == frame.function and _is_same_code(one.code, frame)
        for one, frame in zip(places, stack, strict=True)
    )


def _has_same_code(entry: Entry, finding: Finding, same_files: bool = True) -> bool:
    def is_at(place: ListedSite, argument: str | None, stack: Sequence[Frame]) -> bool:
        pairs = zip((place, *place.called_from), stack, strict=False)
        is_in_files = not same_files or all(f"/{frame.file}".endswith(f"/{one.file}") for one, frame in pairs)
        return is_in_files and _is_at(place, argument if KINDS[entry.kind].per_argument else place.argument, stack)

    places = [place for place in finding.places if place[1]]
    # The stack of a site in a kernel ends with the kernel, whatever name its `repr` gave the entry.
    is_kernels = entry.kernel in (finding.kernel, finding.kernel_repr) or any(
        site.program and site.stack and site.stack[-1].function == finding.kernel for site in finding.sites[:1]
    )
    return is_kernels and any(
        all(is_at(site, *place) for site, place in zip(entry.sites, order, strict=True))
        for order in permutations(places)
    )


def entry_for(finding: Finding) -> Entry:
    def place(frame: Frame, argument: str | None = None, callers: Sequence[Frame] = ()) -> ListedSite:
        code = frame.code or _first_line(frame)
        return ListedSite(checkouts.portable(frame.file), frame.function, code, argument, tuple(map(place, callers)))

    sites = [place(stack[0], argument, stack[1:]) for argument, stack in finding.places if stack]
    return Entry(finding.kind, finding.kernel, tuple(sorted(sites, key=repr)), _message_of(finding))


def _message_of(finding: Finding) -> str:
    return "" if any(stack for _, stack in finding.places) else _INCIDENTAL.sub("", finding.message)


def _bucket(kind: str, message: str, innermost: Iterable[ListedSite | Frame]) -> Hashable:
    """What an entry and the findings that it may match have in common."""
    return kind, message, *sorted((Path(one.file).name, one.function) for one in innermost)


class Ledger:
    """Gives each entry to the first finding that it matches."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._all: dict[Hashable, list[Entry]] = {}
        for entry in entries:
            self._all.setdefault(_bucket(entry.kind, entry.message, entry.sites), []).append(entry)
        self._free = {bucket: list(entries) for bucket, entries in self._all.items()}
        self._given: dict[Hashable, list[Entry]] = {}  # by a finding's identity

    @classmethod
    def from_json(cls, entries: Any) -> Ledger:
        return cls(msgspec.convert(entries, list[Entry]))

    @staticmethod
    def _bucket_of(finding: Finding) -> Hashable:
        return _bucket(finding.kind, _message_of(finding), (stack[0] for _, stack in finding.places if stack))

    def entries_of(self, finding: Finding) -> list[Entry]:
        """The entries that accept a finding. A file may list one fault once for each argument or `repr`."""
        if finding.identity not in self._given:
            free, taken = self._free.get(self._bucket_of(finding), []), dict[Hashable, Entry]()
            for entry in (one for one in free if _has_same_code(one, finding)):
                taken.setdefault((entry.kernel, *(site.argument for site in entry.sites)), entry)
            for entry in taken.values():
                free.remove(entry)
            self._given[finding.identity] = list(taken.values())
        return self._given[finding.identity]

    def as_new(self, finding: Finding) -> Finding:
        """Notes that a finding has a listed twin. Of two places with the same code, either may have got the entry."""
        if not any(
            _has_same_code(one, finding, same_files=False) for one in self._all.get(self._bucket_of(finding), ())
        ):
            return finding
        return replace(finding, notes=[*finding.notes, "the baseline has the same code at another place, too"])

    @property
    def unmatched(self) -> list[Entry]:
        return [entry for entries in self._free.values() for entry in entries]


def to_section(known: Iterable[Finding], unmatched: Iterable[tuple[Entry, bool]]) -> dict[str, Any]:
    """Each unmatched entry comes with whether its kernel ran."""
    entries = [msgspec.to_builtins(entry) | {"kernel_ran": ran} for entry, ran in unmatched]
    return {"findings": [finding.to_json() for finding in known], "unmatched": entries}


def known_findings(section: Any) -> list[Finding]:
    return list(map(Finding.from_json, section["findings"]))


def _join(parts: Sequence[Any]) -> dict[str, Any]:
    """An entry is unmatched if no shard matched it."""
    known = merge_findings(finding for part in parts for finding in known_findings(part))
    listed: dict[Entry, bool] = {}
    for values in (values for part in parts for values in part["unmatched"]):
        entry = msgspec.convert(values, Entry)
        listed[entry] = listed.get(entry, False) or values["kernel_ran"]
    ledger = Ledger(listed)
    for finding in known:
        ledger.entries_of(finding)
    return to_section(known, ((entry, listed[entry]) for entry in ledger.unmatched))


def _line(entry: Any) -> str:
    sites = " and ".join(f"`{site['code']}` in {site['file']}, {site['function']}" for site in entry["sites"])
    caveat = "" if entry["kernel_ran"] else f" ({entry['kernel']} did not run)"
    return f"baseline entry no longer matches: {entry['kind']} at {sites or entry.get('message')}{caveat}"


def _lines(value: Any) -> list[str]:
    """Those of kernels that didn't run say little, and a run of a few tests has many of them."""
    ran, idle = ([_line(one) for one in value["unmatched"] if one["kernel_ran"] == wanted] for wanted in (True, False))
    return ran + at_most(idle, "baseline entries of kernels that did not run")


SECTION = Section(_join, _lines, lambda value: f"{len(value['findings'])} in the baseline")
