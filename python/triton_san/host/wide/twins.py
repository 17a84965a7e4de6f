"""The float64 twin of each storage, and what is known of where its values come from.

A twin has its storage's element offsets, so a view of one is the same view of the other. Integers have twins too, since
a decision may fall otherwise in wide arithmetic. Call all of this inside `unseen`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from triton_san.hooks.copies import StorageCopy
from triton_san.hooks.storages import Slot, peek
from triton_san.launch.wide import flat, view_like, wide_dtype

WIDE_BITS = 53

_LARGEST_LITERAL = 256


class Lineage(NamedTuple):
    """What some values were computed from. The sets are masks of bits."""

    launches: int = 0  # by their numbers
    imports: int = 0  # floats that came from outside torch, and may have been rounded there
    lost: str | None = None  # why the twin has lost track, if it has
    is_stepped: bool = False  # a rounding to whole numbers lies on the way
    is_random: bool = False  # a kernel on the way draws random numbers
    fewest_bits: int = WIDE_BITS  # of precision, among the types that a kernel's values were converted to
    latest_tag: int = 0  # of a write by the latest launch; see launch/authors.py
    has_ties: bool = False  # a ranking on the way had equal values to choose from


BLANK = Lineage()


def join(lineages: Iterable[Lineage]) -> Lineage:
    total = BLANK
    for one in lineages:
        if total is BLANK:
            total = one
        elif one is not BLANK and one is not total:
            total = Lineage(
                total.launches | one.launches,
                total.imports | one.imports,
                total.lost or one.lost,
                total.is_stepped or one.is_stepped,
                total.is_random or one.is_random,
                min(total.fewest_bits, one.fewest_bits),
                max(total.latest_tag, one.latest_tag),
                total.has_ties or one.has_ties,
            )
    return total


def members(mask: int) -> Iterator[int]:
    """Yields the numbers in a mask, the highest first."""
    while mask:
        yield (number := mask.bit_length() - 1)
        mask ^= 1 << number


@cache
def precision_of(dtype: torch.dtype) -> int:
    """The bits of a type's significand."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return WIDE_BITS
    return int(1 / torch.finfo(dtype).eps).bit_length()


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is strided memory of ours, in a type that has a wide form."""
    return (
        type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or torch._is_functional_tensor(tensor))
        and torch._C._has_storage(tensor)
        and not tensor._is_zerotensor()
        and "_x2" not in str(tensor.dtype)
    )


@dataclass(eq=False, slots=True)
class Twin:
    owner: Twins
    dtype: torch.dtype  # of the real elements; for complex ones, of their parts
    values: Tensor  # flat
    lineage: Lineage = BLANK
    authors: Tensor | None = None  # for each value, the tag of the store that wrote it, or what it was copied from
    lent: StorageCopy | None = None  # what the storage held when last seen, if numpy can change it

    def view(self, tensor: Tensor) -> Tensor:
        values = self.values
        if tensor.dtype is not self.dtype:
            wanted = wide_dtype(tensor.dtype)
            values = flat(values.untyped_storage(), wanted) if wanted is not values.dtype else values
        view = view_like(values, tensor)
        return view.conj() if tensor.is_conj() else torch._neg_view(view) if tensor.is_neg() else view

    def tags(self, tensor: Tensor) -> Tensor | None:
        return None if self.authors is None or tensor.dtype is not self.dtype else view_like(self.authors, tensor)

    def all_tags(self) -> Tensor:
        if self.authors is None:
            self.authors = torch.zeros(len(self.values), dtype=torch.int64)
        return self.authors


_TWIN: Slot[Twin | Twins] = Slot("twin")  # the owner alone stands for a twin of memory that nothing has written


def _part_type(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


class Twins:
    """The twins of one wide run. Those that an earlier run has left on its storages are ignored."""

    def __init__(self) -> None:
        self.import_bits: list[int] = []  # the precision of each import
        self.has_exported = False  # some tensor's values have left torch
        self.steps = 0  # how many operators and launches have been followed

    def _import(self, values: Tensor, dtype: torch.dtype) -> Lineage:
        if not dtype.is_floating_point:
            return BLANK
        is_whole = len(values) <= _LARGEST_LITERAL and bool((values == values.round().clamp(-256, 256)).all())
        self.import_bits.append(WIDE_BITS if is_whole else precision_of(dtype))
        return Lineage(imports=1 << len(self.import_bits) - 1)

    def copy_of(self, storage: Any, dtype: torch.dtype, lineage: Lineage = BLANK) -> Twin:
        """Makes a twin from the real values, and doesn't attach it."""
        dtype = _part_type(dtype)
        return Twin(self, dtype, flat(storage, dtype).to(wide_dtype(dtype), copy=True), lineage)

    def attach(self, storage: Any, twin: Twin) -> Twin:
        _TWIN.set(storage, twin)
        return twin

    def leave_blank(self, storage: Any) -> None:
        _TWIN.set(storage, self)

    def find(self, storage: Any) -> Twin | None:
        twin = _TWIN.get(storage)
        return twin if isinstance(twin, Twin) and twin.owner is self else None

    def _adopt(self, storage: Any, dtype: torch.dtype, is_read: bool) -> Twin:
        twin = self.copy_of(storage, dtype)
        if is_read and _TWIN.get(storage) is not self and not peek(storage).unwritten:
            twin.lineage = self._import(twin.values, twin.dtype)
        if not storage.resizable():  # as torch marks memory that it shares with numpy
            twin.lent = StorageCopy(storage)
        return self.attach(storage, twin)

    def _follow_resize(self, twin: Twin, storage: Any) -> None:
        kept, twin.values = twin.values, self.copy_of(storage, twin.dtype).values
        twin.values[: len(kept)], twin.authors = kept[: len(twin.values)], None

    def _follow_numpy(self, twin: Twin, storage: Any, lent: StorageCopy) -> None:
        now = self.copy_of(storage, twin.dtype).values
        before = torch.frombuffer(lent.data, dtype=twin.dtype, count=len(now)).to(now.dtype)
        twin.values = now.where(now != before, twin.values)
        twin.lineage, twin.lent = join([twin.lineage, self._import(now, twin.dtype)]), StorageCopy(storage)

    def of(self, tensor: Tensor, is_read: bool = True, is_written: bool = False) -> Twin:
        """Returns the twin of a tensor's storage, as it is before the operation that is about to use the tensor."""
        storage, dtype = tensor.untyped_storage(), tensor.dtype
        twin = self.find(storage) or self._adopt(storage, dtype, is_read)
        if len(twin.values) != storage.nbytes() // twin.dtype.itemsize:
            self._follow_resize(twin, storage)
        elif twin.lent and not twin.lent.equals(storage):
            self._follow_numpy(twin, storage, twin.lent)
        if _part_type(dtype) is twin.dtype or not (_part_type(dtype).is_floating_point or twin.dtype.is_floating_point):
            return twin
        lineage = twin.lineage
        if lineage is not BLANK or not torch.equal(twin.values.double(), flat(storage, twin.dtype).double()):
            lineage = lineage._replace(lost=lineage.lost or "a tensor's bits were viewed as another type")
        other = self.copy_of(storage, dtype, lineage)
        return self.attach(storage, other) if is_written else other

    def lose(self, storage: Any, dtype: torch.dtype, lineage: Lineage) -> None:
        """Starts a storage's twin afresh from the real values, once an operation could not be followed."""
        old = self.find(storage)
        twin = self.copy_of(storage, dtype, join([old.lineage, lineage]) if old else lineage)
        self.attach(storage, replace(twin, lent=StorageCopy(storage) if old and old.lent else None))

    def lend(self, tensor: Tensor) -> None:
        """Notes that numpy now shares a tensor's memory."""
        self.of(tensor).lent, self.has_exported = StorageCopy(tensor.untyped_storage()), True


def after_write(twin: Twin, storage: Any) -> None:
    if twin.lent:
        twin.lent = StorageCopy(storage)
