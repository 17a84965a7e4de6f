"""The modules that change torch or Triton. `python -m triton_san.host.patches` prints their table."""

from importlib import import_module

from triton_san import checks
from triton_san.host import compiled
from triton_san.patching import TABLE, Patch

MODULES = (
    "compile.cache",
    "compile.generation",
    "compile.nvidia",
    "frontends.triton.generator",
    "frontends.triton.host_calls",
    "hooks.allocations",
    "hooks.backward",
    "hooks.calls",
    "device.autocast",
    "device.cublas",
    "device.distributed",
    "device.exchange",
    "device.fakes",
    "device.frameworks",
    "device.generic",
    "device.graphs",
    "device.legacy",
    "device.namespace",
    "device.replacements",
    "device.rocm",
    "device.unseen",
    "host.autotune",
    "host.compiled.eager",
    "host.compiled.replays",
    "host.definitions",
    "host.dry.comparisons",
    "host.dry.session",
    "host.knobs",
    "host.notebook",
    "host.shared_memory",
    "host.tilelang.patches",
    "host.wide.arrays",
    "explore.oracles.slopes",
    *(f"host.compiled.{name}" for name in compiled.PATCHING),
)


def all_modules() -> list[str]:
    return [*(f"triton_san.{name}" for name in MODULES), *checks.host_sides()]


def all_patches() -> list[Patch]:
    """Imports the modules, which declares their patches and applies none, and returns the table."""
    for name in all_modules():
        import_module(name)
    return TABLE


def find_missing() -> list[Patch]:
    return [patch for patch in all_patches() if not patch.optional and not patch.locate()]


if __name__ == "__main__":
    for patch in all_patches():
        state = "ok" if patch.locate() else "absent" if patch.optional else "MISSING"
        print(state, patch.target, patch.reason, sep="\t")
