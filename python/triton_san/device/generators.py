"""The device's random number generators. Each is a seed and an offset into Philox's sequence; see `draws`.

Kernels that call `tl.rand` read that state, add to the offset, and put it back.
"""

from __future__ import annotations

import secrets
import struct
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch._C import Generator as _Base

from triton_san import settings
from triton_san.device import streams
from triton_san.device.residence import HOST, names_device, place
from triton_san.process.selection import selection

_STATE = struct.Struct("<QQ")
_OFFSET_STEP = 4
_FIRST_SEED = 67280421310721  # of a generator that the program makes

# By the address of torch's own object, which is all that reaches an operator
_known: weakref.WeakValueDictionary[int, DeviceGenerator] = weakref.WeakValueDictionary()


def _forbid_in_capture(method: str) -> None:
    if streams.queue_of(selection.device).capture:
        raise RuntimeError(f"Cannot call CUDAGeneratorImpl::{method} during CUDA graph capture.")


class _AnyGenerator(type(_Base)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Base)


class Generator(_Base, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`."""

    def __new__(cls, device: Any = HOST) -> Any:
        if names_device(device):
            return DeviceGenerator(device)
        return super().__new__(cls, device)  # type: ignore[call-arg]


class PhiloxState:
    """What several generators share after `graphsafe_set_state`."""

    def __init__(self, seed: int, offset: int) -> None:
        self.seed, self.offset = seed, offset


class DeviceGenerator(_Base):
    def __new__(cls, *args: Any) -> DeviceGenerator:
        return super().__new__(cls)

    def __init__(self, device: Any, seed: int = _FIRST_SEED, offset: int = 0) -> None:
        self._device, self.philox = torch.device(device), PhiloxState(seed, offset)
        _known[self._cdata] = self  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (self._device, self.philox.seed, self.philox.offset)

    @property
    def device(self) -> torch.device:
        return self._device

    def advance(self, words: int) -> tuple[int, int]:
        """Return the seed and the offset for a draw that takes this many words from each thread."""
        state, offset = self.philox, self.philox.offset
        state.offset = (offset + words + -words % _OFFSET_STEP) % 2**64
        return state.seed, offset

    def _move_to(self, seed: int, offset: int) -> DeviceGenerator:
        if offset % _OFFSET_STEP:
            raise RuntimeError(f"offset must be a multiple of {_OFFSET_STEP}")
        self.philox.seed, self.philox.offset = seed, offset
        return self

    def manual_seed(self, seed: int) -> DeviceGenerator:
        _Base.manual_seed(self, seed)  # which checks its type and its range
        seed = _Base.initial_seed(self)
        if not streams.queue_of(selection.device).capture:
            return self._move_to(seed, 0)
        if seed != self.philox.seed:
            raise RuntimeError("The seed of the CUDA generator cannot be changed during stream capture.")
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self.philox.seed

    def get_state(self) -> torch.Tensor:
        state = bytearray(_STATE.pack(self.philox.seed, self.philox.offset))
        with torch._C.DisableTorchFunction():
            return place(torch.frombuffer(state, dtype=torch.uint8).clone(), on_host=True)

    def set_state(self, new_state: torch.Tensor) -> DeviceGenerator:
        with torch._C.DisableTorchFunction():
            state = new_state.numpy().tobytes()
        if len(state) not in (_STATE.size // 2, _STATE.size):  # the offset may be left out
            raise RuntimeError("RNG state is wrong size")
        return self._move_to(*_STATE.unpack(state.ljust(_STATE.size, b"\0")))

    def get_offset(self) -> int:
        _forbid_in_capture("get_offset")
        return self.philox.offset

    def set_offset(self, offset: int) -> DeviceGenerator:
        _forbid_in_capture("set_offset")
        return self._move_to(self.philox.seed, offset)

    def clone_state(self) -> DeviceGenerator:
        return DeviceGenerator(*self.__reduce__()[1])

    def graphsafe_get_state(self) -> DeviceGenerator:
        return DeviceGenerator(self._device).graphsafe_set_state(self)

    def graphsafe_set_state(self, other: Any) -> DeviceGenerator:
        self.philox = other.philox
        return self


defaults = tuple(
    DeviceGenerator(index, secrets.randbits(53)) for index in map("cuda:{}".format, range(settings.current().devices))
)


def device_generator(given: Any, device: int) -> DeviceGenerator | None:
    """Return the generator that an operator's argument means on a device, or None if it is one of the host's."""
    return defaults[device] if given is None else _known.get(given._cdata)


def seed_functions() -> dict[str, Any]:
    """Those of `torch.cuda`."""

    def of(device: Any = None) -> DeviceGenerator:
        return defaults[streams.device_index(device)]

    def manual_seed(seed: int) -> None:
        of().manual_seed(int(seed))

    def manual_seed_all(seed: int) -> None:
        for generator in defaults:
            generator.manual_seed(int(seed))

    def set_state(new_state: torch.Tensor, device: Any = None) -> None:
        of(device).set_state(new_state)

    def set_states(new_states: Iterable[torch.Tensor]) -> None:
        for device, state in enumerate(new_states):
            set_state(state, device)

    return {
        "manual_seed": manual_seed,
        "manual_seed_all": manual_seed_all,
        "seed": lambda: manual_seed(secrets.randbits(53)),
        "seed_all": lambda: manual_seed_all(secrets.randbits(53)),
        "initial_seed": lambda: of().initial_seed(),
        "default_generators": defaults,
        "get_rng_state": lambda device=None: of(device).get_state(),
        "get_rng_state_all": lambda: [generator.get_state() for generator in defaults],
        "set_rng_state": set_state,
        "set_rng_state_all": set_states,
        "_get_rng_state_offset": lambda device=None: of(device).get_offset(),
        "_set_rng_state_offset": lambda offset, device=None: of(device).set_offset(offset),
    }
