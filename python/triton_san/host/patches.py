"""The modules that change torch or Triton. `python -m triton_san.host.patches` prints their table."""

from importlib import import_module

from triton_san.host import compiled
from triton_san.patching import TABLE, Patch

MODULES = (
    "compile.cache",
    "compile.generation",
    "compile.nvidia",
    "frontends.triton.generator",
    "host.allocations",
    "host.autotune",
    "host.compiled.eager",
    *(f"host.compiled.{name}" for name in compiled.PATCHING),
    "host.cuda.backward",
    "host.cuda.distributed",
    "host.cuda.fakes",
    "host.cuda.frameworks",
    "host.cuda.generic",
    "host.cuda.graphs",
    "host.cuda.namespace",
    "host.cuda.precision",
    "host.cuda.replacements",
    "host.cuda.strays",
    "host.cuda.unseen",
    "host.definitions",
    "host.dry.comparisons",
    "host.dry.session",
    "host.fit",
    "host.interception",
    "host.knobs",
    "host.notebook",
    "host.outputs",
    "host.saved_tensors",
    "host.tilelang.patches",
)


def all_patches() -> list[Patch]:
    """Importing a module declares its patches, and applies none."""
    for name in MODULES:
        import_module(f"triton_san.{name}")
    return TABLE


def find_missing() -> list[Patch]:
    return [patch for patch in all_patches() if not patch.optional and not patch.locate()]


if __name__ == "__main__":
    for patch in all_patches():
        state = "ok" if patch.locate() else "absent" if patch.optional else "MISSING"
        print(state, patch.target, patch.reason, sep="\t")
