"""Switches the model of the device on, once torch has been imported."""

from triton_san import settings
from triton_san.cards import is_amd
from triton_san.device import (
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
    rocm,
    tensors,
    unseen,
)
from triton_san.hooks.backward import pass_began


def install() -> None:
    for part in (tensors, fakes, precision, frameworks, devices):
        part.install()
    for patching in (namespace, replacements, graphs, generic, unseen, distributed):
        patching.patches.apply()
    if is_amd(settings.current().arch):
        rocm.patches.apply()
    pass_began.listen(backward.place_nodes)
