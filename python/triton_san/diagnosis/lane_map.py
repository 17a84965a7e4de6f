"""Draws a small picture of a 2-D tile's lanes."""

from collections.abc import Sequence

_MOST_ROWS, _MOST_COLUMNS = 8, 32
_MASKED, _INSIDE, _FAULTY = range(3)
_MARKS = "-oX"


def draw(
    shape: Sequence[int], active: Sequence[Sequence[int]], faulty: Sequence[Sequence[int]], fault: str
) -> list[str]:
    """A mark stands for a block of lanes, and shows the worst of them."""
    if len(shape) != 2 or 1 in shape:
        return []
    rows, columns = shape
    tall, wide = max(rows // _MOST_ROWS, 1), max(columns // _MOST_COLUMNS, 1)
    states = bytearray(rows * columns)
    for state, runs in ((_INSIDE, active), (_FAULTY, faulty)):
        for first, last in runs:
            states[first : last + 1] = bytes([state]) * (last - first + 1)

    def mark(top: int, left: int) -> str:
        return _MARKS[
            max(max(states[row * columns + left : row * columns + left + wide]) for row in range(top, top + tall))
        ]

    picture = [
        f"{top:>{len(str(rows - tall))}} {''.join(mark(top, left) for left in range(0, columns, wide))}"
        for top in range(0, rows, tall)
    ]
    scale = f"; a mark is {tall}x{wide} lanes" * (tall * wide > 1)
    return [*picture, f"o inside, - masked, X {fault}{scale}"]
