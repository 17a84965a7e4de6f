"""A well-known card for each architecture. Libraries choose block sizes and grids from these figures."""

from dataclasses import dataclass

GRID_LIMITS = (2**31 - 1, 65535, 65535)  # on every card


@dataclass(frozen=True)
class Card:
    name: str
    multiprocessors: int
    shared_memory: int  # the most bytes that one program may ask for
    memory: int


_CARDS = {
    70: Card("Tesla V100-SXM2-32GB", 80, 96 << 10, 32 << 30),
    75: Card("Tesla T4", 40, 64 << 10, 16 << 30),
    80: Card("NVIDIA A100-SXM4-80GB", 108, 163 << 10, 80 << 30),
    86: Card("NVIDIA GeForce RTX 3090", 82, 99 << 10, 24 << 30),
    89: Card("NVIDIA GeForce RTX 4090", 128, 99 << 10, 24 << 30),
    90: Card("NVIDIA H100 80GB HBM3", 132, 227 << 10, 80 << 30),
    100: Card("NVIDIA B200", 148, 227 << 10, 180 << 30),
    120: Card("NVIDIA GeForce RTX 5090", 170, 99 << 10, 32 << 30),
}


def card_for(arch: int) -> Card:
    """An architecture that isn't listed gets the card of the one before it."""
    return _CARDS[max((known for known in _CARDS if known <= arch), default=min(_CARDS))]
