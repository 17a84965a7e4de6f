"""Random number generators. The CPU's draws the numbers, behind the state that CUDA's has: a seed and an offset.

Kernels that call `tl.rand` read that state, add to the offset, and put it back.
"""

from __future__ import annotations

import hashlib
import struct
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch
from torch._C import Generator as _Base

from triton_san import settings
from triton_san.device.residence import DEVICE, HOST, names_device, place
from triton_san.process.state import resettable

_STATE = struct.Struct("<QQ")
_OFFSET_STEP = 4
_OFFSET_DIGEST_BYTES = 5
_STATES_KEPT = 4096  # the CPU's have 5 KB each

_cpu_states: OrderedDict[bytes, bytes] = resettable(OrderedDict())  # by the device's state that stands for each


def _bytes_of(state: torch.Tensor) -> bytes:
    with torch._C.DisableTorchFunction():
        return state.numpy().tobytes()


def _tensor_of(state: bytes) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        return place(torch.frombuffer(bytearray(state), dtype=torch.uint8).clone(), on_host=True)


def _digest(data: bytes, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=size).digest(), "little")


def _cpu_state_for(seed: int, offset: int) -> bytes:
    """For a state that the program made up. A CPU's state starts with the seed that it reports."""
    pair = _STATE.pack(seed, offset)
    return pair[:8] + _bytes_of(_Base().manual_seed(_digest(pair, 8) if offset else seed).get_state())[8:]


class _AnyGenerator(type(_Base)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Base)


class Generator(_Base, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`."""

    def __new__(cls, device: Any = HOST) -> Any:
        if names_device(device):
            return DeviceGenerator(device)
        return super().__new__(cls, device)  # type: ignore[call-arg]


class DeviceGenerator(_Base):
    def __new__(cls, device: Any, source: Any = None) -> DeviceGenerator:
        return super().__new__(cls)

    def __init__(self, device: Any, source: Any = None) -> None:
        """The numbers come from `source`, or else from this object itself."""
        self._device, self._other_source = torch.device(device), source
        self._latest = b"", b""  # the state that was last set, and the CPU's for it

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._device, _bytes_of(_Base.get_state(self.source)), self._latest)

    @property
    def source(self) -> Any:
        return self._other_source or self

    @property
    def device(self) -> torch.device:
        return self._device

    def manual_seed(self, seed: int) -> DeviceGenerator:
        _Base.manual_seed(self.source, seed)
        return self

    def seed(self) -> int:
        return _Base.seed(self.source)

    def initial_seed(self) -> int:
        return _Base.initial_seed(self.source)

    def _state(self) -> bytes:
        """Once torch has drawn numbers, the offset is a digest of the CPU's state, by which that is found again."""
        seed, cpu_state = self.initial_seed(), _bytes_of(_Base.get_state(self.source))
        if cpu_state == self._latest[1]:
            return self._latest[0]
        if cpu_state == _cpu_state_for(seed, 0):
            return _STATE.pack(seed, 0)
        state = _STATE.pack(seed, _OFFSET_STEP * _digest(cpu_state, _OFFSET_DIGEST_BYTES))
        _cpu_states[state] = _cpu_states.pop(state, cpu_state)
        if len(_cpu_states) > _STATES_KEPT:
            _cpu_states.popitem(last=False)
        return state

    def _move_to(self, seed: int, offset: int) -> DeviceGenerator:
        if offset % _OFFSET_STEP:
            raise RuntimeError(f"offset must be a multiple of {_OFFSET_STEP}")
        state = _STATE.pack(seed, offset)
        self._latest = state, _cpu_states.get(state) or _cpu_state_for(seed, offset)
        _Base.set_state(self.source, _tensor_of(self._latest[1]))
        return self

    def get_state(self) -> torch.Tensor:
        return _tensor_of(self._state())

    def set_state(self, new_state: torch.Tensor) -> DeviceGenerator:
        state = _bytes_of(new_state)
        if len(state) not in (_STATE.size // 2, _STATE.size):  # the offset may be left out
            raise RuntimeError("RNG state is wrong size")
        return self._move_to(*_STATE.unpack(state.ljust(_STATE.size, b"\0")))

    def get_offset(self) -> int:
        return _STATE.unpack(self._state())[1]

    def set_offset(self, offset: int) -> DeviceGenerator:
        return self._move_to(self.initial_seed(), offset)

    def clone_state(self) -> DeviceGenerator:
        return _restore(*self.__reduce__()[1])


def _restore(device: torch.device, cpu_state: bytes, latest: tuple[bytes, bytes]) -> DeviceGenerator:
    generator = DeviceGenerator(device)
    _Base.set_state(generator, _tensor_of(cpu_state))
    generator._latest = latest
    return generator


# Ops such as dropout take no generator, so both sides must draw from the CPU's default one.
default = DeviceGenerator(DEVICE, torch.default_generator)


def seed_functions() -> dict[str, Any]:
    """Those of `torch.cuda`."""

    def manual_seed(seed: int) -> None:
        if torch.cuda.is_current_stream_capturing() and int(seed) != default.initial_seed():
            raise RuntimeError("The seed of the CUDA generator cannot be changed during stream capture.")
        default.manual_seed(int(seed))

    def seed() -> None:
        default.seed()

    def set_state(new_state: torch.Tensor, device: Any = None) -> None:
        default.set_state(new_state)

    def set_states(new_states: Iterable[torch.Tensor]) -> None:
        for state in new_states:
            set_state(state)

    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), manual_seed),
        **dict.fromkeys(("seed", "seed_all"), seed),
        "initial_seed": default.initial_seed,
        "default_generators": (default,) * settings.current().devices,
        "get_rng_state": lambda device=None: default.get_state(),
        "get_rng_state_all": lambda: [default.get_state() for _ in range(settings.current().devices)],
        "set_rng_state": set_state,
        "set_rng_state_all": set_states,
        "_get_rng_state_offset": lambda device=None: default.get_offset(),
        "_set_rng_state_offset": lambda offset, device=None: default.set_offset(offset),
    }
