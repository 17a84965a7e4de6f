"""Triton's random numbers against Philox 4x32-10, written here from its definition (Salmon et al., 2011)."""

import numpy as np
import pytest
from oracle import check

pytestmark = pytest.mark.only("asan")

WORD = (1 << 32) - 1


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & WORD, first >> 32 ^ d ^ high, first & WORD
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return a, b, c, d


def test_the_reference_gives_the_published_answer():
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


@pytest.mark.parametrize("seed", [np.int32(42), np.int64(0x123456789ABCDEF)])
def test_random_numbers(seed):
    offsets = np.arange(64, dtype=np.int32) ** 5
    key = int(seed) & WORD, int(seed) >> 32
    words = np.array([philox((int(offset), 0, 0, 0), key) for offset in offsets], np.uint32).T
    signed = words.view(np.int32)
    uniform = np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)
    expected = {
        "tl.randint(seed, offsets).to(tl.uint32)": words[0],
        "tl.rand(seed, offsets)": uniform[0],
        **{f"words[{index}].to(tl.uint32)": words[index] for index in range(4)},
        **{f"uniform[{index}]": uniform[index] for index in range(4)},
    }
    check(
        expected, "words, uniform = tl.randint4x(seed, offsets), tl.rand4x(seed, offsets)", seed=seed, offsets=offsets
    )

    normal = np.sqrt(-2 * np.log(np.maximum(uniform[0], 1e-7))) * np.cos(2 * np.pi * uniform[1])
    check({"tl.randn(seed, offsets)": normal}, tolerance=1e-5, seed=seed, offsets=offsets)
