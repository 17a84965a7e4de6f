"""Stands in for CUDA devices. Its tensors are real CPU tensors, which answer as if they were on a device."""

from triton_san import settings
from triton_san.host import interception
from triton_san.host.cuda import (
    backward,
    devices,
    distributed,
    fakes,
    frameworks,
    generic,
    graphs,
    namespace,
    precision,
    replacements,
    strays,
    tensors,
    unseen,
    watch,
)


def install() -> None:
    tensors.install()
    fakes.install()
    precision.install()
    namespace.patches.apply()
    frameworks.install()
    replacements.patches.apply()
    devices.install()
    graphs.patches.apply()
    generic.patches.apply()
    unseen.patches.apply()
    backward.patches.apply()
    distributed.patches.apply()
    strays.install()
    if settings.current().tool == "tsan":
        watch.install()
    interception.install()
