"""The files that a run writes its report to."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from triton_san.cli import reproducers
from triton_san.report import json_format, lcov, page, sarif
from triton_san.report.finding import Report

_FORMATS = {"json": json_format.render, "sarif": sarif.render, "html": page.render, "coverage": lcov.render}
_OPTIONS = (*_FORMATS, "log_file")
_READ_OPTIONS = ("--config", "--suppressions")


def _holds_a_shard(path: Path, inputs: Sequence[Path]) -> bool:
    """Whether the file is a run's JSON report that `merge` would lose by replacing it."""
    with suppress(OSError, ValueError):
        data = path.read_bytes()
        return not json_format.parse(data).merged and all(data != one.read_bytes() for one in inputs)
    return False


def _refuse_harm(name: str, path: Path, options: argparse.Namespace, arguments: Sequence[str]) -> None:
    """An option whose file was forgotten takes the next word, which is mostly one of the user's own files."""
    option, reports = f"--{name.replace('_', '-')}", getattr(options, "reports", [])
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    read = [Path(word) for before, word in pairwise(words) if before in _READ_OPTIONS]
    if path.suffix in (".py", ".toml") or any(os.path.exists(one) and path.samefile(one) for one in read):
        raise OSError(f"{option} would overwrite {path}, which is no report; give {option} a file of its own")
    is_input = name != "json" and any(map(path.samefile, reports))
    if is_input or (reports and _holds_a_shard(path, reports if name == "json" else [])):
        raise OSError(f"{option} would overwrite {path}, which is a run's report; give {option} a file of its own")


def claim(options: argparse.Namespace, arguments: Sequence[str]) -> None:
    """Refuses a bad path before the run, and leaves no earlier run's report to be taken for this one's."""
    paths: dict[str, Path] = {name: getattr(options, name) for name in _OPTIONS if getattr(options, name)}
    for name, path in paths.items():
        if path.is_file() and path.stat().st_size:
            _refuse_harm(name, path, options, arguments)
    files = [path.resolve() for path in paths.values() if path.is_file() or not path.exists()]
    if len(set(files)) < len(files):
        raise OSError("--json, --sarif, --html, --coverage and --log-file each need a file of their own")
    if getattr(options, "reproducers", None):
        reproducers.claim(Path(options.reproducers))
    for path in paths.values():
        is_input = path.exists() and any(map(path.samefile, getattr(options, "reports", ())))
        try:
            path.open("a" if is_input else "w").close()
        except OSError as error:
            raise OSError(f"cannot write the report {path}: {error.strerror}") from None


def write(report: Report, options: argparse.Namespace) -> None:
    for name, render in _FORMATS.items():
        if path := getattr(options, name):
            try:
                path.write_text(render(report), encoding="utf-8", errors="surrogateescape")
            except OSError as error:
                raise OSError(f"cannot write the report {path}: {error.strerror}") from None
