"""Findings that the user has asked not to see: by a file of `kind:pattern` lines, or by a comment."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_san.report.finding import Finding
from triton_san.report.kinds import KINDS, parse_kind

ANY = "*"

COMMENT = re.compile(r"#.*\btriton-san\s*:\s*ignore\s*\[([^]]*)]", re.IGNORECASE)


def read(path: Path) -> list[list[str]]:
    """A kind and a pattern for each line. Raises ValueError, naming the line, for one that is wrong."""
    data = path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    suppressions = []
    for number, line in enumerate(text.splitlines(), 1):
        kind, colon, pattern = (part.strip() for part in re.sub(r"(^|\s)#.*", "", line).partition(":"))
        try:
            if pattern:
                suppressions.append([ANY if kind == ANY else parse_kind(kind), pattern])
            elif kind or colon:
                raise ValueError(f"expected kind:pattern, such as data-race:my_kernel, not {line.strip()!r}")
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return suppressions


def _fits(pieces: list[str], name: str) -> bool:
    """Whether the name ends with a slash and then these pieces, with anything between them."""
    *others, last = pieces
    if not others:
        return name.endswith(f"/{last}")
    position, end = 0, len(name) - len(last)
    for piece in (f"/{others[0]}", *others[1:]):
        if (position := name.find(piece, position, end)) < 0:
            return False
        position += len(piece)
    return name.endswith(last)


def matches(pattern: str, names: Iterable[str]) -> bool:
    """Whether a pattern, in which `*` is anything, is one of the names or the end of a path among them.

    Regular expressions would do, but a large file has more patterns than `re` keeps compiled.
    """
    pieces = pattern.lower().split("*")
    return any(_fits(pieces, f"/{name.lower()}") for name in names)


def kinds_in_comment(line: str) -> list[str]:
    found = COMMENT.search(line)
    return re.findall(r"[^\s,]+", found[1].lower().replace("_", "-")) if found else []


def names_of(finding: Finding) -> list[str]:
    """What a pattern can match."""
    frames = [frame for site in finding.sites for frame in site.stack]
    names = (name for frame in frames for name in (frame.function, frame.file, f"{frame.file}:{frame.line}"))
    return list(dict.fromkeys([finding.kernel, *filter(None, [finding.kernel_repr]), *names]))


def is_suppressed(finding: Finding, suppressions: Sequence[Sequence[str]]) -> bool:
    if any(finding.kind in kinds_in_comment(frame.source) for site in finding.sites for frame in site.stack):
        return True
    names = names_of(finding)
    return any(kind in (ANY, finding.kind) and matches(pattern, names) for kind, pattern in suppressions)


def is_sought(kind: str, tools: str, options: Mapping[str, Any]) -> bool:
    """Whether a run with these options, under "asan", "tsan" or "asan+tsan", would have reported such a fault."""
    if kind not in KINDS:  # it is ANY, or a comment's misspelling
        return True
    is_on = KINDS[kind].by_default or kind in options.get("enabled", ())
    is_disabled = [kind, ANY] in options.get("suppressions", ())
    return is_on and not is_disabled and not set(KINDS[kind].sought_by).isdisjoint(tools.split("+"))
