"""What a dry run adds to its findings."""

from collections.abc import Sequence

from triton_san import checks
from triton_san.host.dry.search import Sighting
from triton_san.ir.core import Stack
from triton_san.report.finding import Frame
from triton_san.report.text import counted, place


def zeros_only(kernel: str, accesses: Sequence[Stack]) -> str:
    frames = list(dict.fromkeys((frame.function, frame.file, frame.line) for stack in accesses for frame in stack[:1]))
    where = f" at {place(Frame(*frames[0]))}" if frames else ""
    others = f", and of {len(frames) - 1} more" if len(frames) > 1 else ""
    what = "hollow data decides the address, mask or loop of the access"
    return f"{kernel} was judged for zeros only: {what}{where}{others}"


def notes(sighting: Sighting, is_guessed: bool) -> list[str]:
    """At what size the fault starts, and whether it rests on hollow data."""
    launch, fault, lines = sighting.launch, sighting.fault, []
    if sighting.is_first and fault.program:
        before = f"the {counted(fault.program, 'program')} before it {'are' if fault.program > 1 else 'is'} free of it"
        lines.append(f"it starts at program {launch.position(fault.program)}: {before}")
    if note := checks.fault_facts(fault.name).scale_note(launch, fault):
        lines.append(note)
    return lines + ["hollow data leads here, and it was judged for zeros only"] * is_guessed
