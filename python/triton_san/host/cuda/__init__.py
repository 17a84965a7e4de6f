"""Stands in for one CUDA device. Its tensors are real CPU tensors, which answer as if they were on the device."""

from triton_san.host import interception
from triton_san.host.cuda import fakes, frameworks, namespace, precision, replacements, tensors


def install() -> None:
    tensors.install()
    fakes.install()
    precision.install()
    namespace.patches.apply()
    frameworks.install()
    replacements.patches.apply()
    interception.install()
