"""A well-known card for each architecture. Libraries choose block sizes and grids from these figures."""

from dataclasses import dataclass

GRID_LIMITS = (2**31 - 1, 65535, 65535)  # on NVIDIA's cards
WARP_SIZE, MOST_THREADS = 32, 1024  # of one program
TENSOR_MEMORY_COLUMNS = 512
DESCRIPTORS_FROM = CLUSTERS_FROM = 90  # the first architecture that has them in hardware
GATHERS_FROM = 100  # likewise, for a descriptor's gather and scatter


@dataclass(frozen=True)
class TensorCores:
    """How a card's matrix instructions round. They add a block of products at a time, and truncate the sum."""

    block: int  # of products of 16-bit floats
    kept_bits: int  # below the largest exponent in a block
    fp8_block: int = 0  # 0 where fp8 is widened to fp16 first
    fp8_kept_bits: int = 0
    fp8_needs_warp_group: bool = False  # other shapes are widened, and only this has `max_num_imprecise_acc`


# Hopper's figures are measured; the others follow published descriptions of those cards.
_AMPERE, _ADA = TensorCores(8, 24), TensorCores(8, 24, 16, 13)
_HOPPER, _BLACKWELL = TensorCores(16, 25, 32, 13, fp8_needs_warp_group=True), TensorCores(16, 25, 32, 25)


@dataclass(frozen=True)
class Card:
    name: str
    multiprocessors: int
    shared_memory: int  # the most bytes that one program may ask for
    memory: int
    most_programs: int = 32  # on one multiprocessor at once
    most_warps: int = 64
    warp_size: int = WARP_SIZE
    tensor_cores: TensorCores | None = None  # without them a product is a chain of fused multiply-adds
    cache: int = 0  # bytes at the second level; 0 if unknown
    tensor_memory: int = 0  # bytes
    most_cluster: int = 1  # programs in a cluster

    def residents(self, warps: int) -> int:
        """No more programs than this run at once. Their registers and shared memory may allow fewer."""
        return self.multiprocessors * min(self.most_programs, self.most_warps // warps)


@dataclass(frozen=True)
class Excess:
    """What keeps a kernel from running on a card."""

    arch: int
    resource: str  # as Triton's `OutOfResources` names it, or else why it doesn't compile
    needed: int = 0
    limit: int = 0
    stages: int | None = None  # the largest `num_stages` that fits, or 0; None if they are beside the point


_CARDS = {
    70: Card("Tesla V100-SXM2-32GB", 80, 96 << 10, 32 << 30, cache=6 << 20),
    75: Card("Tesla T4", 40, 64 << 10, 16 << 30, 16, 32, cache=4 << 20),
    80: Card("NVIDIA A100-SXM4-80GB", 108, 163 << 10, 80 << 30, tensor_cores=_AMPERE, cache=40 << 20),
    86: Card("NVIDIA GeForce RTX 3090", 82, 99 << 10, 24 << 30, 16, 48, tensor_cores=_AMPERE, cache=6 << 20),
    89: Card("NVIDIA GeForce RTX 4090", 128, 99 << 10, 24 << 30, 24, 48, tensor_cores=_ADA, cache=72 << 20),
    90: Card("NVIDIA H100 80GB HBM3", 132, 227 << 10, 80 << 30, tensor_cores=_HOPPER, cache=50 << 20, most_cluster=16),
    100: Card(
        "NVIDIA B200",
        148,
        227 << 10,
        180 << 30,
        tensor_cores=_BLACKWELL,
        cache=126 << 20,
        tensor_memory=256 << 10,
        most_cluster=16,
    ),
    120: Card(
        "NVIDIA GeForce RTX 5090",
        170,
        99 << 10,
        32 << 30,
        24,
        48,
        tensor_cores=_BLACKWELL,
        cache=96 << 20,
        most_cluster=8,
    ),
}
# An architecture is a number: 90 is sm_90, and 942 is gfx942. Ask `is_amd` before comparing one with NVIDIA's.
_AMD_CARDS = {
    942: Card("AMD Instinct MI300X", 304, 64 << 10, 192 << 30, 32, 32, warp_size=64),
    950: Card("AMD Instinct MI355X", 256, 160 << 10, 288 << 30, 32, 32, warp_size=64),
}
AMD_ARCHS = tuple(_AMD_CARDS)

FIT_ARCHS = sorted([*_CARDS, 103, 121])  # those whose limits we know; these two share them with the card before


def is_amd(arch: int) -> bool:
    return arch in _AMD_CARDS


def arch_name(arch: int) -> str:
    """Return the architecture as `--arch` spells it."""
    return f"gfx{arch}" if is_amd(arch) else f"sm_{arch}"


def grid_limits(arch: int, warps: int) -> tuple[int, int, int]:
    """Return the most programs on each axis of a grid. HIP counts the first axis in threads, in 32 bits."""
    return ((2**32 - 1) // (warps * card_for(arch).warp_size), 65536, 65536) if is_amd(arch) else GRID_LIMITS


def platform_of(arch: int) -> str:
    return "HIP" if is_amd(arch) else "CUDA"


def capability_of(arch: int) -> tuple[int, int]:
    """Return the major and minor version that torch gives the card."""
    return divmod(arch // 10 if is_amd(arch) else arch, 10)


def card_for(arch: int) -> Card:
    """An architecture that isn't listed gets the card of the one before it."""
    return _AMD_CARDS.get(arch) or _CARDS[max((known for known in _CARDS if known <= arch), default=min(_CARDS))]
