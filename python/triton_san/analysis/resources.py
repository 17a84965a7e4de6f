"""A cheap upper bound on the shared memory that a GPU's compiler gives a kernel.

Most kernels are far below any card's limit, and this spares them a second compile. Shared memory holds the factors of
products, a buffer for each stage of a pipelined load, and scratch space for one exchange between threads at a time.
"""

from triton_san.cards import Card
from triton_san.ir.core import Kernel, Op, Region, Value, under_views, walk

_SPLIT_PRECISIONS = (1, 3, 4)  # tf32x3, bf16x3 and bf16x6, whose factors are kept in several parts
_SLACK = 4096  # for barriers, descriptors and alignment


def _bytes(value: Value) -> int:
    return value.type.lanes * (4 if value.type.is_pointer else value.type.size)


def _moved(access: Op) -> list[Value]:
    return access.results or [access.named["value"]]


def _staged(region: Region, stages: int, pipelines_all: bool, copies: int = 0) -> int:
    """Return the bytes of the buffers of loads in loops. `copies` is how many each load of this region gets."""
    total = 0
    for op in (op for block in region for op in block.ops):
        inner = copies
        if op.name == "scf.for" and (pipelines_all or "tt.num_stages" in op.attributes):
            inner = max(copies, op.attributes.get("tt.num_stages", stages), 1)
        total += sum(_staged(nested, stages, pipelines_all, inner) for nested in op.regions)
        if op.name == "san.access" and op.results:
            total += copies * _bytes(op.result)
    return total


def most_shared_memory(kernel: Kernel, stages: int) -> int | None:
    """Return a bound in bytes, or None if only the compiler can tell."""
    ops = list(walk(kernel.body))
    if any(op.name == "tile.dot_scaled" or op.attributes.get("tt.warp_specialize") for op in ops):
        return None
    products = [op for op in ops if op.name == "tile.dot"]
    has_descriptors = any(op.name == "san.descriptor" for op in ops)
    factors = {
        under_views(factor): factor.type.lanes
        * max(factor.type.size, 2)
        * (3 if op.attributes.get("inputPrecision") in _SPLIT_PRECISIONS else 1)
        for op in products
        for factor in op.operands[:2]
    }
    copied = sum(_bytes(value) for op in ops if has_descriptors and op.name == "san.access" for value in _moved(op))
    combined = [sum(map(_bytes, op.operands)) for op in ops if op.name in ("tile.reduce", "tile.scan")]
    scratch = max([0, *combined, *(_bytes(result) for op in ops for result in op.results)])
    staged = _staged(kernel.body, stages, bool(products) or has_descriptors)
    return sum(factors.values()) + staged + copied + scratch + _SLACK


def surely_fits(kernel: Kernel, card: Card, stages: int) -> bool:
    """Whether a Triton kernel is within the card's shared memory and tensor memory, whatever its compiler does."""
    held = sum(_bytes(value) for op in walk(kernel.body) if op.name == "tile.dot" for value in op.operands[::2])
    if card.tensor_memory and 2 * held > card.tensor_memory:  # an accumulator may have two buffers
        return False
    bound = most_shared_memory(kernel, stages)
    return bound is not None and bound <= card.shared_memory
