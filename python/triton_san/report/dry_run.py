"""The memory that a dry run would have needed: the most of any one process."""

from typing import Any

from triton_san.report.sections import Section


def show_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} bytes"


def _summary(usage: dict[str, Any]) -> str:
    verb = "more than" if usage["peak_bytes"] > usage["card_bytes"] else "of"
    peak, room = show_bytes(usage["peak_bytes"]), show_bytes(usage["card_bytes"])
    return f"dry run, with a peak of {peak}{',' * (verb != 'of')} {verb} the card's {room}"


SECTION = Section(join=lambda parts: max(parts, key=lambda usage: usage["peak_bytes"]), summary=_summary)
