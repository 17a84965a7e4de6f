"""Paths that mean one file in every checkout of a project, so that baselines and shards can move between machines."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_san.report import json_format
from triton_san.report.finding import Report

_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")
_INSTALLED = ("site-packages", "dist-packages")
_KERNEL_LABEL = re.compile(r"(\S+ \()(.*)(:\d+\))", re.DOTALL)


def portable(file: str) -> str:
    """The end of a path that every checkout of the project shares, and an installed copy too."""
    path, here = Path(file), Path.cwd()
    for root in path.parents if path.is_absolute() else ():
        if root.name in _INSTALLED or any(os.path.exists(root / mark) for mark in _ROOT_MARKS):
            root = here if path.is_relative_to(here) and here.is_relative_to(root) else root
            return str(path.relative_to(root)).removeprefix("src/")
    return path.name


def current_root() -> str:
    """The repository around the working directory, or else the nearest project, or else that directory."""
    folders = [Path.cwd(), *Path.cwd().parents]
    marked = (folder for mark in _ROOT_MARKS for folder in folders if os.path.exists(folder / mark))
    return str(next(marked, folders[0]))


def in_one_checkout(reports: Sequence[Report]) -> list[Report]:
    """The reports, with one path for each file: this checkout's if it has the file, or else the first report's."""
    here, chosen = Path(current_root()), dict[tuple[bool, str], str]()

    def move(file: str, root: str) -> str:
        path = Path(file)
        if installed := next((folder for folder in path.parents if folder.name in _INSTALLED), None):
            return chosen.setdefault((True, str(path.relative_to(installed))), file)
        if not (root and path.is_relative_to(root)):
            return file
        own = here / path.relative_to(root)
        return chosen.setdefault((False, str(own)), str(own) if os.path.isfile(own) else file)

    def rebase(report: Report) -> Report:
        def with_file_moved(fields: dict[str, Any]) -> dict[str, Any]:
            return (
                fields | {"file": move(fields["file"], report.root)}
                if "file" in fields and "line" in fields
                else fields
            )

        moved = json_format.parse(
            json.dumps(json.loads(json_format.render(report), object_hook=with_file_moved)).encode()
        )
        labels = [_KERNEL_LABEL.sub(lambda m: m[1] + move(m[2], report.root) + m[3], one) for one in report.kernels]
        return replace(moved, kernels=labels)

    return list(map(rebase, reports))
