"""Has the runtime note which store and which program write each element; see runtime/checks/authors.h."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from triton_san.process import runtime

_PROGRAM_BITS, _SITE_BITS, _ORIGIN_BITS, _LAUNCH_BITS = 26, 12, 8, 17
_PREFIX_SHIFT = _PROGRAM_BITS + _SITE_BITS
MOST_LAUNCHES = (1 << _LAUNCH_BITS) - 1


class Author(NamedTuple):
    """What an element's tag says. A later launch has larger tags, and an element that no kernel wrote has 0."""

    launch: int  # from 1
    origin: int
    site: int
    program: int

    @classmethod
    def of(cls, tag: int) -> "Author":
        rest, program = divmod(tag, 1 << _PROGRAM_BITS)
        rest, site = divmod(rest, 1 << _SITE_BITS)
        return cls(*divmod(rest, 1 << _ORIGIN_BITS), site, program)


def programs_in(tags: torch.Tensor, launch: int) -> torch.Tensor:
    """Returns the program of each tag that is from this launch, and -1 for the others."""
    return (tags & (1 << _PROGRAM_BITS) - 1).where(tags >> _PREFIX_SHIFT + _ORIGIN_BITS == launch, -1)


@contextmanager
def noting_authors(launch: int, maps: Sequence[tuple[torch.Tensor, torch.Tensor] | None]) -> Iterator[None]:
    """`maps` has, by origin, a flat tensor that spans the argument's storage, and as many int64 tags."""
    words: list[int] = []
    for origin, pair in enumerate(maps := maps[: 1 << _ORIGIN_BITS]):
        words += (pair[0].data_ptr(), pair[0].itemsize, len(pair[1]), pair[1].data_ptr()) if pair else (0, 1, 0, 0)
        words.append((launch << _ORIGIN_BITS | origin) << _PREFIX_SHIFT)
    table = runtime.words(words)
    runtime.call("map_authors", ctypes.addressof(table), len(maps))
    try:
        yield
    finally:
        runtime.call("map_authors", 0, 0)
