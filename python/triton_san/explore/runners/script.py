"""Explores a plain script, as one test. The command line starts this once the script has run as written.

This process runs none of the script's code. Each fork runs all of it, from its first line.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import CodeType, ModuleType

import triton  # noqa: F401  (each fork would import it again)

from triton_san import settings
from triton_san.explore.engine import limits
from triton_san.explore.engine.budget import Budget
from triton_san.explore.engine.variant import Value, Variant
from triton_san.explore.runners import rewriting
from triton_san.explore.runners.commands import own_words
from triton_san.explore.runners.exploration import Exploration, FunctionHistory
from triton_san.explore.runners.rewriting import Arguments
from triton_san.process.progress import Progress


class Script:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.code: CodeType = compile(Path(path).read_bytes(), self.path, "exec", dont_inherit=True)

    def run(
        self, changes: Mapping[str, Value], around_call: Callable[[], AbstractContextManager[object]]
    ) -> list[BaseException]:
        module = sys.modules["__main__"] = ModuleType("__main__")
        module.__file__ = self.path
        sys.path.insert(0, os.path.dirname(os.path.realpath(self.path)))
        try:
            with around_call():
                exec(self.code, vars(module))
        except SystemExit as error:
            return [error] if error.code else []
        except BaseException as error:
            return [error]
        return []


def main() -> None:
    """Takes the number of the interpreter's own options, and then the words that followed `python`."""
    words, chosen = sys.argv[2:], settings.current()
    sys.argv = words[int(sys.argv[1]) :]
    name, script = sys.argv[0], Script(sys.argv[0])
    stated = limits.read_table(chosen.explore_table).for_test(name, [], chosen.explore_budget)

    def command_for(variant: Variant, is_tuned: bool) -> str:
        return shlex.join([*own_words(variant, is_tuned), "python", *words])

    with Progress(name) as progress:
        exploration = Exploration(name, name, FunctionHistory(), progress)
        if stated.explore is False and not chosen.input:
            return exploration.leave("it has explore=False")
        can_be_explored = exploration.observe(script.run, script.code)
        exploration.report_as_written()
        if not can_be_explored:
            return exploration.leave_unobserved()
        rewritten = rewriting.rewrite(script.code, [], exploration.as_written, Arguments(), stated)
        script.code = rewritten.code.get(script.code, script.code)
        exploration.search(rewritten, Budget(name, stated.budget or 0, 1), [script.path, *sys.argv[1:]])
    exploration.report(command_for)
