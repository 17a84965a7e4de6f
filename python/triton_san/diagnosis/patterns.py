"""Says which elements of a tensor are wrong: in words, as a map, and by the programs that wrote them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy

from triton_san.report.finding import Picture, ProgramArea, WrongElements

Array = numpy.ndarray

_IN_A_TERMINAL, _ON_A_PAGE = (8, 32), (32, 64)
_PROGRAMS_LISTED, _AREAS_DRAWN, _INDICES_LISTED = 16, 64, 4
_STEADY = 1e-4  # by how much of itself a common factor or offset may vary


@dataclass(frozen=True)
class Mismatch:
    """A tensor, what it should be, and which elements count as wrong. The arrays have one shape."""

    values: Array
    expected: Array
    wrong: Array
    programs: Array  # the number of the program that wrote each element in the blamed launch, or -1

    @property
    def first(self) -> tuple[int, ...]:
        return tuple(map(int, numpy.unravel_index(int(self.wrong.argmax()), self.wrong.shape)))


def _axis_noun(axis: int, rank: int) -> str:
    return "element" if rank == 1 else {1: "column", 2: "row"}.get(rank - axis, "")


def _along(axis: int, wrong: Array, blocks: Sequence[int]) -> str | None:
    """Describes the positions on one axis that have wrong elements, unless they are all or show no order."""
    extent = wrong.shape[axis]
    places = numpy.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
    noun = _axis_noun(axis, wrong.ndim)
    one, many, tail = (noun, f"{noun}s", "") if noun else ("index", "indices", f" of axis {axis}")
    first, last, steps = int(places[0]), int(places[-1]), set(numpy.diff(places).tolist())
    if len(places) == extent:
        return None
    if len(places) == 1:
        return f"the last {one}{tail}" if first == extent - 1 else f"{one} {first}{tail}"
    if steps == {1} and last == extent - 1:
        block = next((size for size in blocks if size > 1 and first == (extent - 1) // size * size), None)
        return f"{many} from {first} on{tail}" + f" (the last block of {block})" * bool(block)
    if steps == {1}:
        return f"{many} {first} to {last}{tail}"
    if len(steps) == 1 and len(places) > 2:
        return f"one {one} in {steps.pop()}{tail}, from {first}"
    return f"{many} {', '.join(map(str, places))}{tail}" if len(places) <= _INDICES_LISTED else None


def _by_diagonal(wrong: Array) -> str | None:
    if wrong.ndim < 2 or min(wrong.shape[-2:]) < 4:
        return None
    rows, columns = numpy.nonzero(wrong.reshape(-1, *wrong.shape[-2:]).any(axis=0))
    lowest, highest = int((columns - rows).min()), int((columns - rows).max())
    if min(len(set(rows.tolist())), len(set(columns.tolist()))) < max(min(wrong.shape[-2:]) // 2, 3):
        return None
    if lowest == highest:
        return "the diagonal" + f" {abs(lowest)} {'above' if lowest > 0 else 'below'} the main one" * bool(lowest)
    if wrong.shape[-1] == wrong.shape[-2] and (lowest >= 0 or highest <= 0):
        return f"the {'upper' if lowest >= 0 else 'lower'} triangle"
    return None


def _by_value(values: Array, expected: Array) -> Iterator[str]:
    def is_steady(numbers: Array, around: float) -> bool:
        return bool(numpy.isfinite(numbers).all() and numpy.ptp(numbers) <= _STEADY * abs(numbers[0] - around))

    with numpy.errstate(all="ignore"):
        if numpy.isnan(values).all():
            yield "all NaN"
        elif (values == values[0]).all():
            yield f"all {values[0]:.7g}"
        elif is_steady(factors := values / expected, 1):
            yield f"all by the factor {factors[0]:.7g}"
        elif is_steady(offsets := values - expected, 0):
            yield f"all off by {offsets[0]:+.7g}"
        elif numpy.allclose(numpy.sort(values), numpy.sort(expected), rtol=1e-7, atol=0):
            yield "the right values in the wrong places"


def in_words(mismatch: Mismatch, blocks: Sequence[int]) -> str:
    """`blocks` has the extents of the store's tile."""
    wrong, count = mismatch.wrong, int(mismatch.wrong.sum())
    if count == 1:
        return "only that element"
    diagonal = _by_diagonal(wrong)
    axes = range(wrong.ndim - 2 * bool(diagonal))
    places = [*filter(None, [*(_along(axis, wrong, blocks) for axis in axes), diagonal])]
    where = ", ".join(places) or ("every element" if count == wrong.size else "throughout")
    return "; ".join([where, *_by_value(mismatch.values[wrong], mismatch.expected[wrong])])


def _as_matrix(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1] if array.ndim else 1)


def _marks(wrong: Array, most: tuple[int, int]) -> tuple[list[str], list[int]]:
    """A mark stands for a block, whose extents are powers of two so that it lines up with the tiles."""
    matrix = _as_matrix(wrong)
    block = [
        1 << (math.ceil(extent / limit) - 1).bit_length() for extent, limit in zip(matrix.shape, most, strict=True)
    ]
    for axis, step in enumerate(block):
        matrix = numpy.logical_or.reduceat(matrix, range(0, matrix.shape[axis], step), axis=axis)
    return ["".join("oX"[int(mark)] for mark in row) for row in matrix], block


def draw(mismatch: Mismatch) -> list[str]:
    """Returns the terminal's map, unless it would show nothing."""
    marks, (tall, wide) = _marks(mismatch.wrong, _IN_A_TERMINAL)
    if "o" not in "".join(marks):
        return []
    digits = len(str((len(marks) - 1) * tall))
    scale = f"; a mark is {tall}x{wide} elements" * (tall * wide > 1)
    folded = "; the leading axes are folded into the rows" * (mismatch.wrong.ndim > 2)
    return [
        *(f"{number * tall:>{digits}} {row}" for number, row in enumerate(marks)),
        f"o right, X wrong{scale}{folded}",
    ]


Position = Callable[[int], Sequence[int]]  # of a program in its grid, given its number


def picture(mismatch: Mismatch, subject: str, position: Position) -> Picture:
    marks, (tall, wide) = _marks(mismatch.wrong, _ON_A_PAGE)
    programs, areas = _as_matrix(mismatch.programs), []
    for program in _guilty(mismatch)[:_AREAS_DRAWN]:
        rows, columns = (numpy.flatnonzero((programs == program).any(axis=axis)) for axis in (1, 0))
        spans = ([int(places[0]) // step, int(places[-1]) // step] for places, step in ((rows, tall), (columns, wide)))
        areas.append(ProgramArea(list(position(program)), *spans))
    return Picture(subject, marks, [tall, wide], "wrong", areas)


def _guilty(mismatch: Mismatch) -> list[int]:
    return [program for program in numpy.unique(mismatch.programs[mismatch.wrong]).tolist() if program >= 0]


def summarize(mismatch: Mismatch, tile: Sequence[int], position: Position) -> WrongElements:
    first, guilty = mismatch.first, _guilty(mismatch)
    program = int(mismatch.programs[first])
    return WrongElements(
        list(mismatch.wrong.shape),
        int(mismatch.wrong.sum()),
        list(first),
        f"{mismatch.values[first]:.9g}",
        f"{mismatch.expected[first]:.9g}",
        in_words(mismatch, tile),
        list(position(program)) if program >= 0 else [],
        [list(position(one)) for one in guilty[:_PROGRAMS_LISTED]],
        len(guilty),
        list(tile),
    )


def describe_programs(wrong: WrongElements, grid: Sequence[int]) -> list[str]:
    """Returns a note on the programs that wrote wrong elements, if they are known."""
    if not wrong.programs:
        return []
    if wrong.program_count == math.prod(grid) > 1:
        return [f"every program of {tuple(grid)} wrote some"]
    more = wrong.program_count - _INDICES_LISTED
    listed = ", ".join(str(tuple(one)) for one in wrong.programs[:_INDICES_LISTED]) + f" and {more} more" * (more > 0)
    return [f"written by program{'s' * (wrong.program_count > 1)} {listed} of {tuple(grid)}"]
