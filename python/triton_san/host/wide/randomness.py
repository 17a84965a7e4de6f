"""Keeps the state of the program's random numbers, so that a second run draws what the first one did."""

import random
import sys
from typing import Any

from triton_san import settings


def _torch_generators() -> list[Any]:
    if not (torch := sys.modules.get("torch")):
        return []
    return [*(torch.cuda.default_generators if settings.current().cuda else ()), torch.default_generator]


class RandomState:
    """It imports neither torch nor numpy. One that the program has not imported yet has nothing to keep."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), sys.modules.get("numpy.random")
        self._numpy_state = self._numpy and self._numpy.get_state()
        self._torch = [(generator, generator.get_state()) for generator in _torch_generators()]

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy:
            self._numpy.set_state(self._numpy_state)
        for generator, state in self._torch:
            generator.set_state(state)

    def has_torch_drawn(self) -> bool:
        return not all(state.equal(generator.get_state()) for generator, state in self._torch)
