"""Words a `wrong-result`, whichever oracle found it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from triton_san import checks
from triton_san.diagnosis import patterns
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.launch.authors import Author, programs_in
from triton_san.report.finding import Finding, Site
from triton_san.report.text import counted


def wrong_result(
    launch: LaunchFacts,
    author: Author,
    values: torch.Tensor,
    expected: torch.Tensor,
    wrong: torch.Tensor,
    tags: torch.Tensor | None,
    *,
    claim: str,
    other: str,
    sites: Sequence[Site] = (),
    notes: Sequence[str] = (),
    help: str | None = None,
) -> Finding:
    """The tensors have one shape, and `author` wrote the first wrong element, or else what it was computed from.

    `claim` follows the argument's name in the message, and `other` says where the expected values come from.
    """
    programs = torch.full(wrong.shape, -1) if tags is None else programs_in(tags, author.launch)
    mismatch = patterns.Mismatch(*(one.contiguous().numpy() for one in (values, expected, wrong, programs)))
    summary = patterns.summarize(mismatch, launch.kernel.sites[author.site].shape, launch.position)
    target, size = launch.target(author.origin), wrong.numel()
    element = f"element {summary.first}" if summary.first else "it"
    label = f"program {tuple(summary.program)} wrote {element}" if summary.program else "the result comes from this"
    finding = Finding(
        "wrong-result",
        launch.kernel.name,
        f"{target} {claim}",
        [launch.site(author.site, author.program, author.origin, label=label), *sites],
        notes=[
            *[f"{summary.count} of {counted(size, 'element')} of {summary.shape} differ: {summary.pattern}"]
            * (size > 1),
            f"in float64, {element} is {summary.value}, and {other} {summary.expected}",
            *patterns.describe_programs(summary, launch.grid),
            *notes,
            *launch.tensor_notes(author.origin),
        ],
        lane_map=patterns.draw(mismatch),
        help=help,
        wrong_elements=summary,
        picture=patterns.picture(mismatch, f"the {summary.shape} result, from {target}", launch.position),
    )
    return replace(checks.in_launch(launch, finding), launched_at=None)
