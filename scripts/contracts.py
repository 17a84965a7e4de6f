"""A contract for import-linter, which by itself can't look inside torch's package."""

import re
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output


class ConfinedNames(Contract):
    """Only the modules under `owner` may mention any of `names`."""

    owner = fields.StringField()
    names = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        pattern, owner = re.compile("|".join(self.names)), Path("python", *self.owner.split("."))
        files = (path for path in Path("python").rglob("*.py") if not path.is_relative_to(owner))
        breaches = [f"{path}: {found[0]}" for path in files if (found := pattern.search(path.read_text("utf-8")))]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
