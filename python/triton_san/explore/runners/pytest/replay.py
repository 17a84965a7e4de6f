"""The command that shows a finding again."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

import pytest

from triton_san.explore.engine.variant import Variant
from triton_san.explore.runners.commands import own_words

_WORKERS = re.compile(r"-n|--numprocesses|--dist")


def _pytest_options(config: pytest.Config) -> list[str]:
    """What pytest was given, less the tests and xdist's workers."""
    words = list(map(str, config.invocation_params.args))
    for test in map(str, config.getoption("file_or_dir") or ()):
        if test in words:
            del words[len(words) - 1 - words[::-1].index(test)]
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not _WORKERS.match(word) and not _WORKERS.fullmatch(before)
    ]


def _test_argument(item: pytest.Function) -> str:
    folder = item.config.invocation_params.dir
    path = Path(os.path.relpath(item.path, folder)) if item.path.is_relative_to(folder) else item.path
    names = [node.name for node in item.listchain() if isinstance(node, (pytest.Class, pytest.Function))]
    return "::".join([f"./{path}" if str(path)[0] in "-@" else str(path), *names])


def command_for(item: pytest.Function, variant: Variant, is_tuned: bool) -> str:
    return shlex.join(
        [*own_words(variant, is_tuned), "python", "-m", "pytest", *_pytest_options(item.config), _test_argument(item)]
    )
