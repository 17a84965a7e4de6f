"""A context for triton-san's own arithmetic on tensors, which no mode, no autograd and no autocast takes part in."""

import torch


class unseen:
    def __enter__(self) -> None:
        self._guards = torch._C._InferenceMode(True), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *exception: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)
