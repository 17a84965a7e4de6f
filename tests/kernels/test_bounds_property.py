"""Random views, offsets and masks, against a model that looks at every byte of every lane.

tests/cli/test_oracle.py runs this file again with --instrument-all.
"""

import itertools
import random

import pytest
import torch
import triton
import triton.language as tl

import triton_san

pytestmark = pytest.mark.only("asan")

TRIALS = 150


@triton.jit
def touch(
    x_ptr, tile_ptr, table_ptr, flags_ptr, start, row_stride, column_stride, row_limit, column_floor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, FORM: tl.constexpr, TYPE: tl.constexpr, STORES: tl.constexpr,
):  # fmt: skip
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    lane = row * COLUMNS + column
    mask = (row < row_limit) & (column >= column_floor)
    if FORM == "affine":
        offsets = row * row_stride + column * column_stride
    elif FORM == "gathered rows":
        offsets = tl.load(table_ptr + row) + column * column_stride
        mask &= tl.load(flags_ptr + column)
    elif FORM == "gathered columns":
        offsets = row * row_stride + tl.load(table_ptr + column)
        mask &= tl.load(flags_ptr + row)
    else:
        offsets = tl.load(table_ptr + lane)
        mask &= tl.load(flags_ptr + lane)
    pointers = (x_ptr + start).to(tl.pointer_type(TYPE)) + offsets
    if STORES:
        tl.store(pointers, 7, mask=mask)
    else:
        tl.store(tile_ptr + lane, tl.load(pointers, mask=mask, other=-3))


touch = triton.jit(touch.fn, do_not_specialize=["start", "row_stride", "column_stride", "row_limit", "column_floor"])


def random_view(rng, storage):
    """Dense, sliced, stepped, transposed, expanded, overlapping or empty."""
    shape = [rng.choice([0, *[1, 2, 3, 5, 8, 16] * 6]) for _ in range(rng.randint(1, 3))]
    strides, step = [], rng.choice([1, 1, 1, 2])
    for extent in reversed(shape):
        strides.insert(0, rng.choice([step] * 6 + [0, rng.randint(1, 7)]))
        step = step * max(extent, 1) + rng.choice([0, 0, 3])
    span = sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)) + 1
    offset, slack = rng.choice([0, 0, 4, 9]), rng.choice([0, 0, 5, 300])
    order = rng.sample(range(len(shape)), len(shape))
    return storage[: offset + span + slack].clone().as_strided(shape, strides, offset).permute(order)


def lanes_in(finding):
    return {lane for first, last in finding.sites[0].lanes for lane in range(first, last + 1)}


@pytest.mark.parametrize(
    ("form", "rows", "columns", "held", "accessed", "stores"),
    [
        ("affine", 4, 8, torch.int32, torch.int32, False),
        ("affine", 16, 16, torch.int16, torch.int16, False),
        ("affine", 16, 16, torch.int8, torch.int8, True),
        ("affine", 1, 32, torch.int8, torch.int32, False),
        ("affine", 8, 1, torch.int64, torch.int16, True),
        ("gathered rows", 8, 8, torch.int64, torch.int64, False),
        ("gathered columns", 4, 16, torch.int32, torch.int32, True),
        ("gathered lanes", 4, 4, torch.int16, torch.int32, False),
    ],
)
def test_faulty_lanes_match_the_model(form, rows, columns, held, accessed, stores):
    rng, size, kinds_seen = random.Random(f"{form}{rows}{held}"), accessed.itemsize, set()
    pool = (torch.arange(40_000) % 101 + 10).to(held)
    for _ in range(TRIALS):
        x = random_view(rng, pool)
        memory = torch.tensor([], dtype=torch.uint8, device=x.device).set_(x.untyped_storage())
        before, base = bytes(memory.tolist()), x.storage_offset() * held.itemsize
        elements = (sum(map(int.__mul__, index, x.stride())) for index in itertools.product(*map(range, x.shape)))
        viewed = {base + element * held.itemsize + byte for element in elements for byte in range(held.itemsize)}

        start = rng.choice([0, 0, 0, rng.randint(-4, 12)])
        row_stride, column_stride = (rng.choice([*x.stride(), *x.stride(), 1, 0, -1, columns]) for _ in "rc")
        row_limit = rng.choice([rows, rng.randint(0, rows), x.shape[0]])
        column_floor = rng.choice([0, 0, rng.randint(-2, columns)])
        reach, first = rng.choice([2, x.numel() + 1, 60]), rng.randint(0, 3)
        table = [rng.choice([rng.randint(0, reach)] * 30 + [-1, 1 << 28]) for _ in range(rows * columns)]
        table = table if rng.random() < 0.6 else [(first + lane) % reach for lane in range(rows * columns)]
        density = rng.choice([0.2, 0.9, 1])
        flags = [rng.random() < density for _ in table]

        expected, loaded, after = {}, [], bytearray(before)
        for lane, (row, column) in enumerate(itertools.product(range(rows), range(columns))):
            offset, flag = {
                "affine": (row * row_stride + column * column_stride, True),
                "gathered rows": (table[row] + column * column_stride, flags[column]),
                "gathered columns": (row * row_stride + table[column], flags[row]),
                "gathered lanes": (table[lane], flags[lane]),
            }[form]
            address = base + start * held.itemsize + offset * size
            loaded.append(0)
            if not (flag and row < row_limit and column >= column_floor):
                loaded[-1] = -3
            elif not x.numel():  # torch gives a null pointer for it
                expected.setdefault("out-of-bounds", set()).add(lane)
            elif address % size and 0 <= address < len(before):
                expected.setdefault("misaligned-access", set()).add(lane)
            elif not 0 <= address <= len(before) - size:
                expected.setdefault("out-of-bounds", set()).add(lane)
            else:
                if not viewed.issuperset(range(address, address + size)):
                    expected.setdefault("outside-view", set()).add(lane)
                loaded[-1] = int.from_bytes(before[address : address + size], "little", signed=True)
                after[address : address + size] = (7).to_bytes(size, "little")
        if "out-of-bounds" in expected:
            expected.pop("outside-view", None)

        tile = torch.zeros(rows * columns, dtype=accessed)
        tensors = x, tile, torch.tensor(table, dtype=torch.int32), torch.tensor(flags)
        numbers = start, row_stride, column_stride, row_limit, column_floor
        with triton_san.capture(suppress=True) as found:
            touch[(1,)](*tensors, *numbers, rows, columns, form, getattr(tl, f"int{8 * size}"), stores)
        assert {finding.kind: lanes_in(finding) for finding in found} == expected, (x.shape, x.stride(), numbers)
        assert all(finding.sites[0].argument == "x_ptr" for finding in found)
        assert bytes(memory.tolist()) == (after if stores else before)
        assert stores or tile.tolist() == loaded
        kinds_seen |= set(expected) or {None}
    assert kinds_seen >= {None, "out-of-bounds", "outside-view"}
