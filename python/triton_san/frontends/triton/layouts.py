"""Asks Triton's compiler which thread makes each access of a Gluon kernel, and where buffers and fences go."""

import json
import re
from typing import Any

from triton._C.libtriton import gluon_ir, ir, nvidia

from triton_san.abi import OWNER_BITS, THREAD_BITS
from triton_san.cards import DESCRIPTORS_FROM
from triton_san.frontends.triton.parser import ACCESSES, OWNERS_ATTRIBUTE

_HAS_LAYOUT = 1 << THREAD_BITS * OWNER_BITS
_PTX_VERSION = 88  # it only chooses the instructions that a conversion of layouts may use


def _owners(builder: Any, pointer: Any) -> int:
    """Returns `SiteTraits.owners` for an access. Where threads have copies of an element, the first one counts."""
    if not (tile := re.match(r"tensor<((?:\d+x)+)", str(pointer.get_type()))):
        return _HAS_LAYOUT
    shape = list(map(int, tile[1].split("x")[:-1]))
    layout = builder.get_gluon_layout_from_tensor(pointer)
    layout = builder.to_linear_layout(layout._to_ir(builder), shape)
    owners = _HAS_LAYOUT
    for bit, basis in enumerate([*layout.lane_bases, *layout.warp_bases, *layout.block_bases]):
        lane = 0
        for extent, step in zip(shape, basis, strict=True):
            lane = lane * extent + step
        if lane.bit_count() > 1 or bit >= THREAD_BITS:
            return 0
        owners |= lane.bit_length() << bit * OWNER_BITS
    return owners


def note_owners(module: Any) -> None:
    """Lists the owners of the accesses in an attribute of the module, in the order of its text."""
    builder, owners = gluon_ir.GluonOpBuilder(module.context), []
    module.walk(lambda op: owners.append(_owners(builder, op.get_operand(0))) if op.get_name() in ACCESSES else None)
    module.set_attr(OWNERS_ATTRIBUTE, builder.get_string_attr(json.dumps(owners)))


def place_buffers(module: Any, arch: int) -> None:
    """Runs the passes of NVIDIA's compiler that give each buffer its bytes, and that add proxy fences."""
    manager = ir.pass_manager(module.context)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, arch, _PTX_VERSION)
    if arch >= DESCRIPTORS_FROM:
        nvidia.passes.ttnvgpuir.add_proxy_fence_insertion(manager, arch)
    manager.run(module, "triton-san")
