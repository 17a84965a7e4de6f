"""A baseline: the findings that a project has accepted for now, and the report's section about them.

An entry names a fault by its code, and not by its line or the checkout's path. It accepts one place, so that a copy
of an old fault is a new one.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from triton_san.report.finding import Finding, Frame, merge_findings
from triton_san.report.kinds import KINDS
from triton_san.report.sections import Section
from triton_san.report.text import at_most

FORMAT = 1

_LARGEST_BYTES = 32 << 20
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")
_INSTALLED = ("site-packages", "dist-packages")
# What differs between two runs in a sanitizer's summary: folders, offsets, lines and build ids
_INCIDENTAL = re.compile(r"/[^\s()]*/|\+?0x[0-9a-f]+|(:\d+)+\b| \(BuildId: \w+\)")


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str  # the end of its path
    function: str
    code: str
    argument: str | None = None
    called_from: tuple[Place, ...] = ()


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    kernel: str
    sites: tuple[Place, ...]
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


def _portable(file: str) -> str:
    """The end of a path that every checkout of the project shares, and an installed copy too."""
    path, here = Path(file), Path.cwd()
    for root in path.parents if path.is_absolute() else ():
        if root.name in _INSTALLED or any(os.path.exists(root / mark) for mark in _ROOT_MARKS):
            root = here if path.is_relative_to(here) and here.is_relative_to(root) else root
            return str(path.relative_to(root)).removeprefix("src/")
    return path.name


def _code(frame: Frame) -> str:
    text = frame.source[frame.column - 1 : frame.end_column - 1] if frame.column and frame.end_column else frame.source
    return re.sub(r"""(?:("[^"]*"|'[^']*')|#.*)""", r"\1", text).strip()  # without its comment


def _shape(place: Place) -> tuple[str, ...]:
    frames = place, *place.called_from
    parts = (part for one in frames for part in (Path(one.file).name, one.function, "".join(one.code.split())))
    return *parts, place.argument or ""


def _describe(finding: Finding, portable: bool) -> Entry:
    def place(frame: Frame, argument: str | None = None, callers: Sequence[Frame] = ()) -> Place:
        file = _portable(frame.file) if portable else frame.file
        return Place(file, frame.function, _code(frame), argument, tuple(map(place, callers)))

    sites = [place(stack[0], argument, stack[1:]) for argument, stack in finding.places if stack]
    message = "" if sites else _INCIDENTAL.sub("", finding.message)
    return Entry(finding.kind, finding.kernel, tuple(sorted(sites, key=_shape)), message)


def entry_for(finding: Finding) -> Entry:
    return _describe(finding, portable=True)


def _key(entry: Entry) -> Hashable:
    return entry.kind, entry.kernel, entry.message, *sorted(map(_shape, entry.sites))


def _files(entry: Entry) -> list[str]:
    return [f"/{one.file}" for site in sorted(entry.sites, key=_shape) for one in (site, *site.called_from)]


class Ledger:
    """Gives each entry to the first finding that it matches."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._free: dict[Hashable, list[Entry]] = {}
        self._given: dict[Hashable, Entry | None] = {}  # by a finding's identity
        for entry in entries:
            self._free.setdefault(_key(entry), []).append(entry)

    @classmethod
    def from_json(cls, entries: Any) -> Ledger:
        return cls(msgspec.convert(entries, list[Entry]))

    def entry_of(self, finding: Finding) -> Entry | None:
        if finding.identity not in self._given:
            wanted = _describe(finding, portable=False)
            free = self._free.get(_key(wanted), [])
            found = next((one for one in free if all(map(str.endswith, _files(wanted), _files(one)))), None)
            if found:
                free.remove(found)
            self._given[finding.identity] = found
        return self._given[finding.identity]

    def as_new(self, finding: Finding) -> Finding:
        """Of two places with the same code, the entry may have gone to the newer one."""
        if _key(_describe(finding, portable=False)) not in self._free:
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
        ledger.entry_of(finding)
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
