"""The storages that a launch may write, and the access that wrote each."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, field
from typing import Any

import torch

from triton_san.diagnosis.facts import LaunchFacts
from triton_san.hooks import hollow
from triton_san.launch.arguments import WRITING
from triton_san.launch.events import Launch
from triton_san.process import runtime
from triton_san.report.finding import Site


@dataclass(frozen=True)
class Writer:
    """The store or atomic that wrote through an argument; see runtime/checks/writers.h."""

    origin: int
    site: int
    program: int

    @classmethod
    def in_last_launch(cls, origin: int) -> Writer | None:
        found = runtime.words([0, 0])
        return cls(origin, *found) if runtime.call("find_writer", origin, ctypes.addressof(found)) else None

    def locate(self, launch: LaunchFacts) -> Site:
        return launch.site(self.site, self.program, self.origin)


@dataclass
class Written:
    """One storage, and the arguments through which the kernel may write it."""

    storage: Any
    uses: int = 0  # through every argument that shares it
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)  # by origin

    def writer(self) -> Writer | None:
        """Returns the access that wrote this storage. Valid until the next launch."""
        return next(filter(None, map(Writer.in_last_launch, self.tensors)), None)


def written_by(launch: Launch) -> list[Written]:
    """The storages with true values that a launch may write."""
    found: dict[int, Written] = {}
    with torch._C.DisableTorchFunction():
        for origin, (tensor, use) in enumerate(zip(launch.tensors(), launch.executable.description.uses, strict=False)):
            if use and tensor is not None:
                storage = tensor.untyped_storage()
                written = found.get(id(storage)) or found.setdefault(id(storage), Written(storage))
                written.uses |= use
                if use & WRITING:
                    written.tensors[origin] = tensor
    return [
        one for one in found.values() if one.tensors and one.storage.data_ptr() and not hollow.is_hollow(one.storage)
    ]
