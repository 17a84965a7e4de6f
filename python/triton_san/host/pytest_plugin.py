"""Fails each test whose kernels have an error. Without the triton-san command, it only declares its marker."""

from importlib import import_module

import pytest

from triton_san import settings


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "triton_san(expect=KINDS, ignore=KINDS): under triton-san, the test must have a finding of each expected "
        "kind, and may have findings of the ignored ones. limits=, contiguous=, explore= and budget= steer --explore",
    )
    chosen = settings.current()
    if chosen.tool:
        from triton_san.host.pytest_judge import FindingsJudge

        judge = FindingsJudge()
        config.pluginmanager.register(judge, "triton-san-judge")
        config.add_cleanup(judge.close)
        if chosen.smallest_cases:
            from triton_san.host.smallest_cases import CaseSelector

            config.pluginmanager.register(CaseSelector(), "triton-san-cases")
        if "asan" in chosen.tools:
            config.pluginmanager.import_plugin("triton_san.explore.runners.pytest.explaining")
        if chosen.explore or chosen.input:
            import_module("triton")  # first, since that applies patches from modules that the plugin imports
            config.pluginmanager.import_plugin("triton_san.explore.runners.pytest.plugin")
