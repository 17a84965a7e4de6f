"""Runs for real the smallest input that reaches what a dry run reached. A dry run says nothing of values."""

from __future__ import annotations

from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.profile import LaunchProfile
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import Variant

_RANK = 1
_QUICK_BYTES, _MOST_BYTES = 16 << 20, 512 << 20
_NARROWEST = 16  # what `tl.dot` takes


def _for_real(context: SearchContext, dry: Variant, outcome: Outcome) -> Strategy:
    lines, has_more = outcome.reach.lines - context.reach.lines, outcome.reach.launches > context.reach.launches

    def reaches(reach: LaunchProfile) -> bool:
        return lines <= reach.lines and (reach.launches > context.reach.launches or not has_more)

    others = {
        subject: min(size, _NARROWEST) if size > _NARROWEST else 1
        for subject, size in context.sizes_in(dry).items()
        if subject not in dry.values
    }
    if outcome.reach.peak_bytes > _QUICK_BYTES and others:
        lean = yield Proposal(dry.having(others), _RANK + context.delay(others))
        if lean.ran and reaches(lean.reach):
            dry, outcome = dry.having(others), lean
    grown = [subject for subject in dry.values if subject in context.parameters.sizes and subject not in others]
    while outcome.reach.peak_bytes > _QUICK_BYTES:
        halved = dry.having({subject: max(int(dry.values[subject]) // 2, 1) for subject in grown})
        if halved == dry or not (smaller := (yield Proposal(halved, _RANK))).ran or not reaches(smaller.reach):
            break
        dry, outcome = halved, smaller
    if outcome.reach.peak_bytes <= _MOST_BYTES:
        yield Proposal(Variant(dry.changes), _RANK + 2 * outcome.reach.peak_bytes / _MOST_BYTES)


FAMILY = Family(lambda context, base: (), at_new_dry_size=lambda *found: [_for_real(*found)])
