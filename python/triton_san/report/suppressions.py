"""Findings that the user has asked not to see: by a file of `kind:pattern` lines, or by a comment."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from triton_san.report.finding import Finding
from triton_san.report.kinds import parse_kind

ANY = "*"

_COMMENT = re.compile(r"#.*\btriton-san\s*:\s*ignore\s*\[([^]]*)]", re.IGNORECASE)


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


def matches(pattern: str, names: Iterable[str]) -> bool:
    """Whether a pattern, in which `*` is anything, is one of the names or the end of a path among them."""
    expression = ".*".join(map(re.escape, pattern.split("*")))
    return any(re.fullmatch(f"(.*/)?{expression}", name, re.IGNORECASE | re.DOTALL) for name in names)


def is_suppressed(finding: Finding, suppressions: Sequence[Sequence[str]]) -> bool:
    frames = [frame for site in finding.sites for frame in site.stack]
    comments = (found[1] for frame in frames if (found := _COMMENT.search(frame.source)))
    if any(finding.kind in re.split(r"[\s,]+", comment.lower().replace("_", "-")) for comment in comments):
        return True
    names = [finding.kernel, *(name for f in frames for name in (f.function, f.file, f"{f.file}:{f.line}"))]
    return any(kind in (ANY, finding.kind) and matches(pattern, names) for kind, pattern in suppressions)
