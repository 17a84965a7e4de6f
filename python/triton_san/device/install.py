"""Switches the model of the device on, once torch has been imported."""

from triton_san import settings
from triton_san.cards import is_amd
from triton_san.device import (
    attention,
    autocast,
    backward,
    cublas,
    distributed,
    draws,
    exchange,
    fakes,
    frameworks,
    generic,
    graphs,
    legacy,
    namespace,
    placement,
    precision,
    products,
    progress,
    refusals,
    replacements,
    results,
    rocm,
    tensors,
    unseen,
)
from triton_san.hooks.backward import pass_began


def install() -> None:
    rules = (tensors, fakes, autocast, precision, frameworks, exchange)  # the first sets the default rule
    for part in (*rules, placement, progress, refusals, products, results, attention, draws):
        part.install()
    for patching in (namespace, legacy, cublas, replacements, graphs, generic, unseen, distributed):
        patching.patches.apply()
    if is_amd(settings.current().arch):
        rocm.patches.apply()
    pass_began.listen(backward.place_nodes)
