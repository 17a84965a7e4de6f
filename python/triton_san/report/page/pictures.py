"""Turns a finding's picture into the geometry of an SVG drawing, in which a mark is a unit square."""

import re

from triton_san.report.finding import Picture

_WIDEST, _TALLEST, _LARGEST_MARK = 560, 260, 18  # in pixels


def outline(picture: Picture, mark: str) -> str:
    """Returns a path that covers every mark of one sort."""
    runs = ((row, run) for row, marks in enumerate(picture.marks) for run in re.finditer(f"{re.escape(mark)}+", marks))
    return "".join(f"M{run.start()} {row}h{len(run[0])}v1h-{len(run[0])}z" for row, run in runs)


def extent(picture: Picture) -> tuple[int, int, int, int]:
    """Returns the columns and rows of marks, and the drawing's width and height."""
    rows, columns = len(picture.marks) or 1, max(map(len, picture.marks), default=1) or 1
    size = max(min(_WIDEST // columns, _TALLEST // rows, _LARGEST_MARK), 1)
    if len(set("".join(picture.marks))) == 1:  # it has no pattern to show
        return columns, rows, min(columns * size, _TALLEST), _LARGEST_MARK
    return columns, rows, columns * size, max(rows * size, _LARGEST_MARK)
