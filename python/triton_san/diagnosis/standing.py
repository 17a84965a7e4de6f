"""Says where the programs of a paused launch stand."""

import ast
import json
from collections import defaultdict

from triton_san.abi import NO_LOOP
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.process import runtime
from triton_san.report.finding import Frame, Site
from triton_san.report.text import counted, place

_PROGRAMS_NAMED = 4


def _site(launch: LaunchFacts, loop: int, program: int, label: str) -> Site:
    if loop != NO_LOOP:
        return launch.site(loop, program, label=label, wanted=lambda node: isinstance(node, ast.For | ast.While))
    kernel = launch.kernel.functions[-1]
    definition = " " * kernel.indent + kernel.text.partition("\n")[0]
    frame = Frame(kernel.name, kernel.file, kernel.line, source=definition)
    return Site(None, None, list(launch.position(program)), [frame], label=label)


def find_standing(launch: LaunchFacts) -> list[Site]:
    """A site for each loop that holds programs of the paused launch. If none does, the kernel's first line."""
    by_loop = defaultdict(list)
    for program, loop in sorted(json.loads(runtime.library().find_standing())):
        by_loop[loop].append(program)
    outside = by_loop.pop(NO_LOOP, [0])
    if not by_loop:
        return [_site(launch, NO_LOOP, outside[0], "no loop is holding up a program")]
    sites = []
    for loop, programs in by_loop.items():
        named = ", ".join(str(launch.position(program)) for program in programs[:_PROGRAMS_NAMED])
        more = f" and {len(programs) - _PROGRAMS_NAMED} more" * (len(programs) > _PROGRAMS_NAMED)
        label = f"programs {named}{more} stand" if programs[1:] else f"program {named} stands"
        sites.append(_site(launch, loop, programs[0], f"{label} in this loop"))
    return sites


def describe_progress(launch: LaunchFacts) -> str:
    x, y, z = launch.grid
    return f"{runtime.library().programs_started()} of {counted(x * y * z, 'program')} had started"


def describe_interruption(launch: LaunchFacts) -> str:
    places = (f"at {', called from '.join(map(place, site.stack))}, {site.label}" for site in find_standing(launch))
    return "; ".join([f"a launch of `{launch.kernel.name}` was interrupted when {describe_progress(launch)}", *places])
