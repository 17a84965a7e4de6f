"""One config's launch with its outputs, and the quick comparison of two."""

from dataclasses import dataclass

import torch

from triton_san.hooks.copies import StorageCopy
from triton_san.launch.events import Launch
from triton_san.launch.trials import Snapshot

_LEAST_DIFFERENCE, _ROUNDINGS = 1e-3, 4  # as a share of the largest value, and in units of the type's last place


def as_values(copy: StorageCopy, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer(copy.data, dtype=dtype, count=len(copy.data) // dtype.itemsize)


def differ(first: torch.Tensor, second: torch.Tensor, share: float) -> torch.Tensor:
    """Returns which elements differ by more than a share of the largest finite value."""
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return ~torch.isclose(first, second, rtol=0, atol=share * scale, equal_nan=True)


def least_difference(dtype: torch.dtype) -> float:
    return max(_LEAST_DIFFERENCE, _ROUNDINGS * torch.finfo(dtype).eps)


@dataclass
class ConfigRun:
    launch: Launch
    config: str | None
    before: Snapshot  # of the storages that it may write
    after: Snapshot | None = None  # only the first config's are kept

    def outputs(self) -> dict[str, tuple[int, torch.Tensor]]:
        """The origin and the tensor of each output of floats, by name. Integers may be indices, which ties decide."""
        packer = self.launch.executable.packer
        return {
            parameter.name: (origin, tensor)
            for origin, (parameter, tensor) in enumerate(zip(packer.tensors, self.launch.tensors(), strict=True))
            if tensor is not None and parameter in packer.written and tensor.is_floating_point() and tensor.numel()
            if id(tensor.untyped_storage()) in self.before.copies and "_x2" not in str(tensor.dtype)
        }

    def differing_outputs(self, latest: "ConfigRun") -> list[str]:
        """Returns the outputs that the launch which has just ended left otherwise than this one did."""
        assert self.after
        names, theirs = [], latest.outputs()
        for name, (_, tensor) in self.outputs().items():
            storage = tensor.untyped_storage()
            if name in theirs and theirs[name][1] is tensor and not self.after.copy_of(storage).equals(storage):
                kept, now = (
                    as_values(one, tensor.dtype).float() for one in (self.after.copy_of(storage), StorageCopy(storage))
                )
                names += [name] * bool(differ(kept, now, least_difference(tensor.dtype)).any())
        return names
