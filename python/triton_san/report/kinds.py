"""What a kind of finding is. Each is declared by its check, and `KINDS` gathers them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module

ERROR, WARNING = "error", "warning"
ASAN, TSAN, BOTH = ("asan",), ("tsan",), ("asan", "tsan")


@dataclass(frozen=True)
class Kind:
    name: str
    severity: str
    meaning: str
    sought_by: tuple[str, ...]  # the tools that are meant to find it; a test's `expect=` holds under these
    also_seen_by: tuple[str, ...] = ()  # those that report it when they come across it
    two_sided: bool = False  # it is a pair of accesses, and is reported once for each pair
    by_default: bool = True  # if not, it takes --enable
    per_argument: bool = True  # one line gives a finding for each argument that it harms

    @property
    def tools(self) -> list[str]:
        return sorted(self.sought_by + self.also_seen_by)


class _Kinds(Mapping[str, Kind]):
    """Loads the checks when it is first asked, which a run with no findings seldom does."""

    @cached_property
    def _by_name(self) -> dict[str, Kind]:
        return {kind.name: kind for check in import_module("triton_san.checks").CHECKS for kind in check.kinds}

    def __getitem__(self, name: str) -> Kind:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


KINDS = _Kinds()


def parse_kind(text: str) -> str:
    name = text.strip().lower().replace("_", "-")
    if name not in KINDS:
        raise ValueError(f"unknown kind {text.strip()!r}; the kinds are {', '.join(KINDS)}")
    return name
