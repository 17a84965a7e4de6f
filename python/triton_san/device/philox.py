"""Philox's numbers, dealt to a tensor's elements as the threads of torch's CUDA kernels deal them.

The count of threads depends on the card, so a large tensor gets other numbers on another. Every result is flat.
"""

import ctypes
import math
from enum import IntEnum
from functools import cache
from typing import Any

import torch
from torch import Tensor

from triton_san import settings
from triton_san.cards import card_for
from triton_san.device.generators import DeviceGenerator
from triton_san.process import runtime

BLOCK, WORDS = 256, 4  # the threads of a program, and the words that each gets in a round


class Distribution(IntEnum):
    """As in runtime/math/tuned_philox.h."""

    WORDS = 0
    UNIFORM = 1  # above 0, and at most 1
    NORMAL = 2


@cache
def _routine() -> Any:
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 6, ctypes.c_float, ctypes.c_float)
    return prototype(runtime.find_function("philox") or 0)


def generate(
    state: tuple[int, int], count: int, threads: int, draw: Distribution, scale: float = 1, shift: float = 0
) -> Tensor:
    """Return numbers in the order of round, word and thread, from a seed and an offset."""
    numbers = torch.empty(count, dtype=torch.int32 if draw == Distribution.WORDS else torch.float32, device="cpu")
    _routine()(numbers.data_ptr(), count, threads, *state, draw, scale, shift)
    return numbers


def unsigned(words: Tensor) -> Tensor:
    return words.long().bitwise_and_(2**32 - 1)


def threads_for(count: int) -> int:
    card = card_for(settings.current().arch)
    return BLOCK * min(-(-count // BLOCK), card.multiprocessors * (card.most_warps * card.warp_size // BLOCK))


def singles(generator: DeviceGenerator, count: int, draw: Distribution, scale: float = 1, shift: float = 0) -> Tensor:
    """Return one number for each word."""
    threads = threads_for(count)
    return generate(generator.advance(WORDS * -(-count // (WORDS * threads))), count, threads, draw, scale, shift)


def _word_pairs(generator: DeviceGenerator, count: int) -> tuple[Tensor, Tensor]:
    """Return the first and the second words, each by round, pair and thread."""
    threads = threads_for(count)
    rounds = -(-count // (2 * threads))
    words = generate(generator.advance(WORDS * rounds), rounds * WORDS * threads, threads, Distribution.WORDS)
    first, second = unsigned(words).view(rounds, 2, 2, threads).unbind(2)
    return first, second


def long_words(generator: DeviceGenerator, count: int) -> Tensor:
    """Return 64 random bits for each element."""
    high, low = _word_pairs(generator, count)
    return (high << 32 | low).flatten()[:count]


def doubles(generator: DeviceGenerator, count: int, draw: Distribution) -> Tensor:
    low, high = _word_pairs(generator, count)
    numbers = (low ^ high << 21).double() * 2.0**-53 + 2.0**-54
    if draw == Distribution.NORMAL:
        radius, angle = (-2 * numbers[:, 0].log()).sqrt(), numbers[:, 1] * math.tau
        numbers = torch.stack([radius * angle.sin(), radius * angle.cos()], dim=1)
    return numbers.flatten()[:count]


def in_runs(state: tuple[int, int], count: int, threads: int, run: int) -> Tensor:
    """Return uniform numbers for a kernel in which each thread takes `run` neighbouring elements at a time."""
    turns = -(-count // (run * threads))
    words = turns * run + -(turns * run) % WORDS
    numbers = generate(state, words * threads, threads, Distribution.UNIFORM)
    return numbers.view(-1, run, threads).transpose(1, 2).flatten()[:count]
