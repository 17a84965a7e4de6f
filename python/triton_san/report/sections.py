"""The parts of a report besides its findings. Each is a module that declares a `SECTION`, and a field of the JSON."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

# A section's field in the JSON report, and its module in this package
INDEX: dict[str, str] = {
    "explored": "explored",
    "comparisons": "comparisons",
    "coverage": "coverage",
    "dry_run": "dry_run",
    "suppressions": "unused_suppressions",
    "unsaved": "unsaved",
    "set_aside": "set_aside",
    "host_calls": "host_calls",
    "baseline": "baseline",
}


def distinct(parts: Sequence[Sequence[Mapping[str, Any]]]) -> list[Mapping[str, Any]]:
    """Joins lists of flat entries, and keeps each entry once."""
    return list({tuple(entry.items()): entry for part in parts for entry in part}.values())


@dataclass(frozen=True)
class Section:
    """Its value is JSON data. A process gives partial values to `recorder.add_fact`."""

    join: Callable[[Sequence[Any]], Any]  # of partial values, or of the values of several reports
    lines: Callable[[Any], list[str]] = lambda value: []  # shown above the report's last line
    summary: Callable[[Any], str] = lambda value: ""  # added to the last line


def section(name: str) -> Section:
    return import_module(f"{__package__}.{INDEX[name]}").SECTION


def validated(name: str, value: Any) -> Any:
    """Returns a section's value as a file gave it. Raises ValueError if it can't be joined and shown."""
    try:
        joined = section(name).join([value, value])
        section(name).lines(joined)
        section(name).summary(joined)
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise ValueError(f"its `{name}` section is malformed ({type(error).__name__}: {error})") from None
    return value


def join(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {name: [] for name in INDEX}
    for part in parts:
        for name, value in part.items():
            values[name].append(value)
    return {name: section(name).join(found) for name, found in values.items() if found}
