"""An invented input: how one run of a test differs from the test as written. Its text is what `--input` takes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

Value = int | float | str

# A subject is a parameter, such as `shape[1]`, or one of these groups, or a numbered member of one, such as `@input2`.
INPUTS, GRADIENTS, RANDOM = "@input", "@gradient", "@random"
LAYOUTS = {
    "sliced": "a slice of a wider tensor",
    "transposed": "a slice with its last two axes transposed",
    "permuted": "a slice with the two axes before its last transposed",
}
_DRY = "@dry"
_MEMBERS = {INPUTS: "every input", GRADIENTS: "every gradient", RANDOM: "every random input"}
_CHANGE = re.compile(r"(?:(@input|@gradient|@random)\d*|\w+(?:\[[\w.-]+\])*)=([\w.+-]+)")


def group_of(subject: str) -> str | None:
    return subject.rstrip("0123456789") if subject.startswith("@") else None


@dataclass(frozen=True)
class Variant:
    changes: tuple[tuple[str, Value], ...] = ()  # sorted by subject
    dry: bool = False
    all_configs: bool = False  # otherwise only the first autotune config runs, which spares most of the compiling
    most_kernels: int | None = None  # the run ends early, once it has launched so many

    @property
    def values(self) -> dict[str, Value]:
        return dict(self.changes)

    def having(self, changes: Mapping[str, Value]) -> Variant:
        return replace(self, changes=tuple(sorted({**self.values, **changes}.items())))

    def without(self, subject: str) -> Variant:
        return replace(self, changes=tuple(change for change in self.changes if change[0] != subject))

    def value_for(self, group: str, number: int) -> Value | None:
        return self.values.get(f"{group}{number}", self.values.get(group))

    def __str__(self) -> str:
        return ",".join([*(f"{subject}={value}" for subject, value in self.changes), *[_DRY] * self.dry])

    def describe(self, originals: Mapping[str, Value], members: Mapping[str, str]) -> str:
        """`members` has the words for each numbered subject."""
        parts = []
        for subject, value in self.changes:
            name = members.get(subject) or _MEMBERS.get(subject, subject)
            if group_of(subject) == RANDOM:
                parts.append(f"{name} times {value:g}")
            elif group_of(subject):
                parts.append(f"{name} as {LAYOUTS[str(value)]}")
            else:
                parts.append(f"{subject}={value} (the test has {originals[subject]})")
        return (", ".join(parts) or "the test's own parameters") + ", in a dry run" * self.dry


def _number(text: str) -> int | float:
    number = int(text) if text.lstrip("+-").isdecimal() else float(text)
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(text)
    return number


def parse(text: str) -> Variant:
    words = [word.strip() for word in text.split(",")]
    changes: dict[str, Value] = {}
    for word in (word for word in words if word != _DRY):
        if not (found := _CHANGE.fullmatch(word)):
            raise ValueError(f"expected changes such as rows=65,shape[1]=3,@input=sliced, not {word!r}")
        subject, value = word.split("=")
        if found[1] in (INPUTS, GRADIENTS):
            if value not in LAYOUTS:
                raise ValueError(f"{subject} can be {', '.join(LAYOUTS)}, not {value!r}")
            changes[subject] = value
            continue
        try:
            changes[subject] = _number(value)
        except ValueError:
            raise ValueError(f"{subject} needs a finite number, not {value!r}") from None
    return Variant(dry=_DRY in words).having(changes)
