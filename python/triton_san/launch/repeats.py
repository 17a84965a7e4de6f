"""Knows a launch whose faults are all those of an earlier one, so that they are counted and not explained again."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.report.recorder import Tally, recorder

_MOST_REMEMBERED = 64


@cache
def _reader() -> Callable[[bytes], Hashable]:
    import msgspec

    from triton_san import checks

    class Outline(msgspec.Struct):
        name: str
        site: int
        origin: int
        cause: int
        other_origin: int
        count: int

    decode, fields = msgspec.json.Decoder(list[Outline]).decode, msgspec.structs.astuple

    def read(faults: bytes) -> Hashable:
        outlines = decode(faults)
        if all(checks.fault_facts(one.name).is_steady and one.origin != UNKNOWN_ORIGIN for one in outlines):
            return tuple(map(fields, outlines))
        return faults

    return read


class Repeats:
    """The faulty launches that one kernel has had."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Tally, Sequence[Any]]] = {}

    @staticmethod
    def key(variant: object, faults: bytes, storages: list[Any]) -> Hashable:
        """A storage that was resized to nothing makes another kind of finding of the same fault."""
        return variant, _reader()(faults), *[storage is None or not storage.nbytes() for storage in storages]

    def count_again(self, key: Hashable) -> Sequence[Any] | None:
        """Counts the findings of an earlier launch once more, and returns its faults. None if there was none."""
        tally, faults = self._known.get(key, (None, None))
        return faults if tally and recorder.count_again(tally) else None

    def remember(self, key: Hashable, tally: Tally, faults: Sequence[Any]) -> None:
        if key is not None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = tally, faults
