"""What a dry run adds to its findings."""

from collections.abc import Sequence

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
    launch, fault = sighting.launch, sighting.fault
    x, y, z = launch.grid
    start = f"it starts at program {launch.position(fault.program)}"
    lines = [
        f"{start}, the first" if not fault.program else f"{start}, after {fault.program} of {x * y * z} without it"
    ]
    tensor = launch.tensor(fault.origin)
    if fault.name == "integer-overflow" and tensor and tensor.storage:
        offset = getattr(fault.details, "exact") - tensor.data  # noqa: B009
        lines[0] += f", which meant to reach element {offset // tensor.size} of `{tensor.name}`"
        lines[0] += f", {counted(offset, 'byte')} from its start"
    return lines + ["hollow data leads here, and it was judged for zeros only"] * is_guessed
