"""Changes of shape, as maps between the bits of lane numbers.

Extents are powers of two, so a lane's row-major number is just its coordinates side by side, and
every broadcast, transpose, reshape and split only moves bits. A view says, for each bit of a source
lane (lowest first), which bit of the viewer's lane supplies it.
"""

from collections.abc import Sequence

View = tuple[int, ...]

ALWAYS_ZERO = -1
ALWAYS_ONE = -2


def bit_count(lanes: int) -> int:
    return lanes.bit_length() - 1


def identity(lanes: int) -> View:
    return tuple(range(bit_count(lanes)))


def compose(inner: View, outer: View) -> View:
    """The view of a source through `inner`, for someone who sees inner's result through `outer`."""
    return tuple(outer[bit] if bit >= 0 else bit for bit in inner)


def axis_bits(shape: Sequence[int], axis: int) -> range:
    low = sum(map(bit_count, shape[axis + 1 :]))
    return range(low, low + bit_count(shape[axis]))


def broadcast(source: Sequence[int], result: Sequence[int]) -> View:
    axes = reversed(range(len(source)))
    return tuple(bit for axis in axes if source[axis] > 1 for bit in axis_bits(result, axis))


def permute(result: Sequence[int], order: Sequence[int]) -> View:
    """`order[i]` is the source's axis that becomes axis i."""
    return tuple(bit for axis in reversed(range(len(order))) for bit in axis_bits(result, order.index(axis)))


def as_transpose(view: View) -> tuple[int, int] | None:
    """The rows and columns of the source, if the view transposes it as a matrix."""
    if not view or view[0] <= 0 or view != (*range(view[0], len(view)), *range(view[0])):
        return None
    return 1 << view[0], 1 << len(view) - view[0]
