"""Keeps what the hardware would see of tensor descriptors, which Triton's passes turn into plain pointers for us."""

import json
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.language.semantic import TritonSemantic

from triton_san.cards import DESCRIPTORS_FROM, GATHERS_FROM
from triton_san.frontends.triton.normalize import DESCRIPTOR_PREFIX

MAKES_ATTRIBUTE = "triton_san.makes_descriptors"


class DescriptorSemantic(TritonSemantic):
    arch = 0  # none, for a CPU. Before sm_90, Triton uses plain pointers on a GPU too.
    has_made_descriptor = False

    def _mark(self, event: str, descriptor: Any, more: Sequence[Any]) -> None:
        if self.arch >= DESCRIPTORS_FROM and isinstance(descriptor, tl.tensor_descriptor):
            size, block = descriptor.dtype.primitive_bitwidth // 8, [int(one) for one in descriptor.block_shape]
            handles = [*(value.handle for value in (*descriptor.shape, *descriptor.strides)), *more]
            prefix = DESCRIPTOR_PREFIX + json.dumps({"event": event, "size": size, "block": block})
            self.builder.create_print(prefix, False, handles, [True] * len(handles))

    def _mark_use(self, event: str, descriptor: Any, offsets: Any) -> None:
        if len(offsets) == len(getattr(descriptor, "block_shape", ())):  # or else Triton is about to raise
            self._mark(event, descriptor, self._convert_to_ir_values(offsets, require_i64=False))

    def _mark_rows(self, name: str, descriptor: Any, column: Any) -> None:
        if DESCRIPTORS_FROM <= self.arch < GATHERS_FROM:
            raise ValueError(f"a descriptor's {name} needs sm_{GATHERS_FROM}, and the card is sm_{self.arch} (--arch)")
        self._mark_use("loaded", descriptor, (tl.constexpr(0), column))

    def make_tensor_descriptor(self, base: Any, *args: Any, **kwargs: Any) -> Any:
        descriptor = super().make_tensor_descriptor(base, *args, **kwargs)
        self._mark("made", descriptor, [base.handle])
        self.has_made_descriptor = self.arch >= DESCRIPTORS_FROM
        return descriptor

    def descriptor_load(self, desc: Any, offsets: Any, *args: Any, **kwargs: Any) -> Any:
        self._mark_use("loaded", desc, offsets)
        return super().descriptor_load(desc, offsets, *args, **kwargs)

    def validate_store_like(self, desc: Any, value: Any, offsets: Any) -> None:
        super().validate_store_like(desc, value, offsets)
        self._mark_use("stored", desc, offsets)

    def descriptor_gather(self, desc: Any, x_offsets: Any, y_offset: Any, *args: Any, **kwargs: Any) -> Any:
        self._mark_rows("gather", desc, y_offset)
        return super().descriptor_gather(desc, x_offsets, y_offset, *args, **kwargs)

    def descriptor_scatter(self, desc: Any, value: Any, x_offsets: Any, y_offset: Any) -> Any:
        self._mark_rows("scatter", desc, y_offset)
        return super().descriptor_scatter(desc, value, x_offsets, y_offset)


def count_made(module: Any) -> int:
    """How many descriptors the kernel makes and uses, for each of which a GPU needs memory from the allocator."""
    if not module.get_int_attr(MAKES_ATTRIBUTE):
        return 0
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "triton-san")
    return str(module).count("tt.make_tensor_descriptor")
