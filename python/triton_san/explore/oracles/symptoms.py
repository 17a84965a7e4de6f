"""Drops a wrong result that a finding with another input explains."""

from collections.abc import Collection

from triton_san.explore.engine.search import Witness
from triton_san.explore.engine.variant import LAYOUTS, group_of
from triton_san.report.kinds import Fact


def _laid_out(witness: Witness) -> set[str | None]:
    """Returns the groups, inputs or gradients, to which its variant gives another layout."""
    return {group_of(subject) for subject, value in witness.variant.changes if value in LAYOUTS}


def without_symptoms(witnesses: Collection[Witness]) -> list[Witness]:
    """Returns the witnesses, less the wrong results in one layout that a stray access in another explains.

    A kernel that ignores strides leaves a view that has gaps, and with a dense transpose only computes wrongly.
    """
    causes = [one for one in witnesses if one.finding.has(Fact.OF_PLACES) and one.finding.has(Fact.SPOILS_RESULTS)]
    explained = {group for one in causes for group in _laid_out(one)}
    return [one for one in witnesses if not (one.finding.has(Fact.FROM_WIDE_RUN) and _laid_out(one) & explained)]
