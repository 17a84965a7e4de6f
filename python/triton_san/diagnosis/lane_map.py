"""Draws pictures of a tile's lanes: a small one for the terminal, and a finer one for the page."""

import math
from collections.abc import Sequence

from triton_san.report.finding import Picture, ProgramArea

Runs = Sequence[Sequence[int]]

_MOST_ROWS, _MOST_COLUMNS = 8, 32
_MOST_ON_A_PAGE = 32, 64
_MASKED, _INSIDE, _FAULTY = range(3)
_MARKS = "-oX"


def _marks(rows: int, columns: int, tall: int, wide: int, active: Runs, faulty: Runs) -> list[str]:
    """A mark stands for a block of lanes, and shows the worst of them."""
    states = bytearray(rows * columns)
    for state, runs in ((_INSIDE, active), (_FAULTY, faulty)):
        for first, last in runs:
            states[first : last + 1] = bytes([state]) * (last - first + 1)

    def mark(top: int, left: int) -> str:
        return _MARKS[
            max(max(states[row * columns + left : row * columns + left + wide]) for row in range(top, top + tall))
        ]

    return ["".join(mark(top, left) for left in range(0, columns, wide)) for top in range(0, rows, tall)]


def draw(shape: Sequence[int], active: Runs, faulty: Runs, fault: str) -> list[str]:
    """Returns the terminal's picture of a 2-D tile, unless it would be all faults."""
    if len(shape) != 2 or 1 in shape:
        return []
    rows, columns = shape
    tall, wide = max(rows // _MOST_ROWS, 1), max(columns // _MOST_COLUMNS, 1)
    marks = _marks(rows, columns, tall, wide, active, faulty)
    if set("".join(marks)) == {_MARKS[_FAULTY]}:
        return []
    lines = [f"{number * tall:>{len(str(rows - tall))}} {row}" for number, row in enumerate(marks)]
    scale = f"; a mark is {tall}x{wide} lanes" * (tall * wide > 1)
    return [*lines, f"o inside, - masked, X {fault}{scale}"]


def picture(shape: Sequence[int], active: Runs, faulty: Runs, fault: str, program: Sequence[int]) -> Picture | None:
    """Returns the page's picture of a tile, whose leading axes are its rows."""
    if not shape:
        return None
    rows, columns = math.prod(shape[:-1]), shape[-1]
    tall, wide = max(rows // _MOST_ON_A_PAGE[0], 1), max(columns // _MOST_ON_A_PAGE[1], 1)
    area = ProgramArea(list(program), [0, rows // tall - 1], [0, columns // wide - 1])
    marks = _marks(rows, columns, tall, wide, active, faulty)
    return Picture(f"the lanes of the {list(shape)} tile", marks, [tall, wide], fault, [area])
