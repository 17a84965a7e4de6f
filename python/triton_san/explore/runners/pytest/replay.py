"""The command that shows a finding again."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

import pytest

from triton_san import settings
from triton_san.cards import arch_name
from triton_san.explore.engine.variant import Variant
from triton_san.settings import Settings

_WORKERS = re.compile(r"-n|--numprocesses|--dist")


def _own_options(variant: Variant, is_tuned: bool) -> list[str]:
    """Those that decide what is found."""
    chosen, usual = settings.current(), Settings()
    flags = {
        "no-cuda": not chosen.cuda,
        "instrument-all": chosen.instrument_all,
        "dry-run": chosen.dry_run,
        "eager": chosen.eager,
    }
    values = {
        "arch": chosen.arch != usual.arch and arch_name(chosen.arch),
        "devices": chosen.devices != usual.devices and str(chosen.devices),
        "fit": ",".join(map(arch_name, chosen.fit)),
        "seed": chosen.seed is not None and str(chosen.seed),
        "enable": ",".join(chosen.enabled),
        "timeout": chosen.timeout and str(chosen.timeout),
        "autotune": is_tuned and not variant.all_configs and "first",
        "input": str(variant),
    }
    words = [word for name, value in values.items() if value for word in (f"--{name}", str(value))]
    return [*(f"--{name}" for name, is_set in flags.items() if is_set), *words]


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
    ours = ["triton-san", settings.current().subcommand, *_own_options(variant, is_tuned)]
    return shlex.join([*ours, "python", "-m", "pytest", *_pytest_options(item.config), _test_argument(item)])
