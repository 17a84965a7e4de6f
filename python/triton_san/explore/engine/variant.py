"""An invented input: how one run of a test differs from the test as written. Its text is what `--input` takes."""

from __future__ import annotations

import ast
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

# A number, a group's word, or the text of any other Python value, as `encode` gives it
Value = int | float | str

# A subject is a parameter, such as `shape[1]`, or one of these groups, or a member of one, such as `@input2`.
INPUTS, GRADIENTS, RANDOM, VALUES, TABLES = "@input", "@gradient", "@random", "@values", "@table"
TYPES, KEYWORDS, AXES, CONTEXTS = "@dtype", "@keyword", "@axis", "@context"
LITERAL = "literal"  # `literal[128]` is every size that the test writes as 128

LAYOUTS = {
    "sliced": "as a slice of a wider tensor",
    "transposed": "as a slice with its last two axes transposed",
    "permuted": "as a slice with the two axes before its last transposed",
    "column_major": "as the transpose of a dense tensor",
}
# The words that each group takes, and what they mean
WORDS = {
    INPUTS: LAYOUTS,
    GRADIENTS: LAYOUTS | {"random": "random, in place of ones"},
    VALUES: {
        "constants": "holding the constants that the kernels are given or compare with",
        "zeros": "holding zeros, and a row of them",
        "ties": "rounded, so that many values tie",
        "negative": "negative throughout",
        "shifted": "plus 100",
    },
    TABLES: {
        "sparse": "with every other entry at its lowest",
        "lowest": "at its lowest throughout",
        "highest": "at its highest throughout",
        "ones": "with every other entry 1",
        "row": "with its first row at its lowest",
    },
    TYPES: {name: f"as {name}" for name in ("float16", "bfloat16", "float32")},
    AXES: {"negative": "counted from the end"},
    CONTEXTS: {
        "autocast": "under autocast",
        "compile": "under torch.compile",
        "again": "after a call with the test's own input",
    },
}
_MEMBERS = {
    INPUTS: "every input",
    GRADIENTS: "every gradient",
    RANDOM: "every random input",
    VALUES: "every random input",
    TABLES: "every random table",
    TYPES: "the test's floats",
    AXES: "every axis",
    CONTEXTS: "the call",
}
_DRY = "@dry"
_SUBJECT = r"@(?:input|gradient|random|values|table)\d*|@(?:dtype|axis|context)|@keyword\[\w+\]|\w+(?:\[[\w.-]+\])*"
_OPTION = re.compile(r"True|False|None|torch\.\w+|'[\w.+-]*'")


def group_of(subject: str) -> str | None:
    return subject.partition("[")[0].rstrip("0123456789") if subject.startswith("@") else None


def keyword_subject(name: str) -> str:
    return f"{KEYWORDS}[{name}]"


def encode(value: object) -> Value | None:
    """Returns a Python value as a variant holds it, or None if `--input` could not take it."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    is_plain = value is None or type(value) in (bool, str) or type(value).__name__ == "dtype"
    return repr(value) if is_plain and _OPTION.fullmatch(repr(value)) else None


def decode(value: Value) -> Any:
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(".")
    return getattr(sys.modules[module], name) if module == "torch" else ast.literal_eval(value)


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

    def values_of(self, group: str) -> list[Value]:
        """Returns what the group and its members are changed to."""
        return [value for subject, value in self.changes if group_of(subject) == group]

    def value_for(self, group: str, number: int) -> Value | None:
        return self.values.get(f"{group}{number}", self.values.get(group))

    def __str__(self) -> str:
        return ",".join([*(f"{subject}={value}" for subject, value in self.changes), *[_DRY] * self.dry])

    def describe(self, originals: Mapping[str, Value], members: Mapping[str, str]) -> str:
        """`members` has the words for each numbered subject."""
        parts = []
        for subject, value in self.changes:
            group, inner = group_of(subject), subject.partition("[")[2][:-1]
            own = [words for member, words in members.items() if subject in (member, group_of(member))]
            name = own[0] if len(own) == 1 else _MEMBERS.get(subject, subject)
            if group == RANDOM:
                parts.append(f"{name} times {value:g}")
            elif group == KEYWORDS:
                parts.append(f"the keyword {inner}={value}, which the test doesn't pass")
            elif group:
                parts.append(f"{name} {WORDS[group][str(value)]}")
            elif subject.startswith(f"{LITERAL}["):
                parts.append(f"{value} for each size that the test writes as {inner}")
            else:
                parts.append(f"{subject}={value} (the test has {originals[subject]})")
        return (", ".join(parts) or "the test's own parameters") + ", in a dry run" * self.dry


def _number(text: str) -> int | float:
    number = int(text) if text.lstrip("+-").isdecimal() else float(text)
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(text)
    return number


def _value(subject: str, text: str) -> Value:
    if words := WORDS.get(group_of(subject) or ""):
        if text not in words:
            raise ValueError(f"{subject} can be {', '.join(words)}, not {text!r}")
        return text
    takes_options = group_of(subject) != RANDOM
    if takes_options and _OPTION.fullmatch(text):
        return text
    try:
        return _number(text)
    except ValueError:
        others = ", True, False, None, a type such as torch.float16 or a 'quoted' word" * takes_options
        raise ValueError(f"{subject} needs a finite number{others}, not {text!r}") from None


def parse(text: str) -> Variant:
    words = [word.strip() for word in text.split(",")]
    changes: dict[str, Value] = {}
    for word in (word for word in words if word != _DRY):
        if not (found := re.fullmatch(rf"({_SUBJECT})=([\w.+'-]+)", word)):
            raise ValueError(f"expected changes such as rows=65,shape[1]=3,@input=sliced, not {word!r}")
        changes[found[1]] = _value(found[1], found[2])
    return Variant(dry=_DRY in words).having(changes)
