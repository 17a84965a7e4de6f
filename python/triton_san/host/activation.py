"""Prepares a process under the triton-san command. One that never imports torch or Triton pays almost nothing."""

from functools import cache
from importlib import import_module

from triton_san import settings
from triton_san.host import compiled, knobs
from triton_san.patching import collector
from triton_san.patching.imports import after_import, before_import, import_without_collecting


def _adapt_torch() -> None:
    from triton_san import checks
    from triton_san.hooks import allocations, backward, calls

    collector.skip_existing_objects()  # they are mostly torch's own, and no tensor is among them yet
    chosen = settings.current()
    if chosen.cuda:
        from triton_san.device.install import install

        install()
        compiled.install()
    allocations.install(chosen.tool)
    calls.install()
    backward.patches.apply()
    for module in checks.host_sides(chosen.tools):
        import_module(module).install()
    if chosen.dry_run:
        from triton_san.host.dry import session

        session.enter_for_good()
    if "asan" in chosen.tools:
        from triton_san.host.wide import script

        script.install()
    if chosen.wide:
        from triton_san.host.wide import whole

        whole.install()


def _adapt_triton() -> None:
    import triton

    from triton_san.host import autotune, definitions, shared_memory
    from triton_san.launch.driver import CPUDriver

    autotune.patches.apply()
    shared_memory.patches.apply()
    definitions.patches.apply()
    if settings.current().reproducers:
        after_import("torch", lambda: import_module("triton_san.host.reproducers").install())
    for name, backend in list(triton.backends.backends.items()):
        if backend.driver is not CPUDriver:
            del triton.backends.backends[name]


def _load_without_driver() -> None:
    from triton_san.process.runtime import without_driver

    without_driver()


def _adapt_notebook() -> None:
    from triton_san.host import notebook

    notebook.patches.apply()


def _adapt_tilelang() -> None:
    from triton_san.host.tilelang import patches

    patches.install()


@cache
def activate() -> None:
    knobs.patches.apply()
    for name in ("torch", "torch._dynamo", "triton", "tilelang"):
        import_without_collecting(name)
    if settings.current().cuda:
        before_import("torch", _load_without_driver)
    after_import("ipykernel.zmqshell", _adapt_notebook)
    after_import("torch", _adapt_torch)
    after_import("tilelang", _adapt_tilelang)
    # Triton imports this module near its end. Waiting for it works even while Triton is being imported.
    after_import("triton.testing", _adapt_triton)
