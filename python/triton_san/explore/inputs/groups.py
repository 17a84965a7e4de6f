"""The strategy for a change to a group, such as every input, whose members are known only once it has run."""

from triton_san.explore.engine.outcome import Verdict
from triton_san.explore.engine.strategy import Proposal, Strategy
from triton_san.explore.engine.variant import Variant, group_of

FULL_SIZE_RANK = 8  # at which a test that was made smaller is tried at its own size too


def change_group(base: Variant, group: str, value: str | float, rank: float) -> Strategy:
    """Changes all of its members at once, and then each alone: one may be refused, or hide another's fault."""
    outcome = yield Proposal(base.having({group: value}), rank)
    members = [member for member in outcome.members if group_of(member) == group]
    if outcome.verdict == Verdict.REFUSED:
        members, rank = [f"{group}{number}" for number in range(1, 7)], rank - 3
    for position, member in enumerate(members if len(members) > 1 else ()):
        yield Proposal(base.having({member: value}), rank + 4 + position / 2)
