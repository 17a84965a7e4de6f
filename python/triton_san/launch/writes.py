"""The storages that a launch may write, for the checks that compare them before and after."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from triton_san.launch.arguments import WRITING, as_tensor, tensor_facts
from triton_san.launch.events import Launch
from triton_san.process import hollow

if TYPE_CHECKING:
    from triton_san.checks.stale import Writer
    from triton_san.diagnosis.facts import LaunchFacts


@dataclass
class Written:
    """One storage, and the arguments through which the kernel may write it."""

    storage: Any
    uses: int = 0  # through every argument that shares it
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)  # by origin

    def writer(self) -> Writer | None:
        """Only right just after the launch."""
        from triton_san.checks.stale import Writer

        return next(filter(None, map(Writer.in_last_launch, self.tensors)), None)


def written_by(launch: Launch) -> list[Written]:
    found: dict[int, Written] = {}
    executable = launch.executable
    with torch._C.DisableTorchFunction():
        for origin, (pointer, use) in enumerate(
            zip(executable.packer.tensors, executable.description.uses, strict=False)
        ):
            if use and (tensor := as_tensor(pointer.get(launch.arguments))) is not None:
                storage = tensor.untyped_storage()
                written = found.get(id(storage)) or found.setdefault(id(storage), Written(storage))
                written.uses |= use
                if use & WRITING:
                    written.tensors[origin] = tensor
    return [
        one for one in found.values() if one.tensors and one.storage.data_ptr() and not hollow.is_hollow(one.storage)
    ]


def facts_of(launch: Launch) -> LaunchFacts:
    from triton_san.diagnosis.facts import LaunchFacts

    executable = launch.executable
    tensors = [tensor_facts(tensor.name, tensor.get(launch.arguments)) for tensor in executable.packer.tensors]
    return LaunchFacts(executable.description, launch.grid, tensors, executable.constants(launch.arguments))
