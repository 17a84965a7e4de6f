"""Loads a compiled kernel, and describes it to the runtime."""

import _ctypes
import ctypes
import itertools
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cache

from triton_san import settings
from triton_san.abi import EXPORTS_SYMBOL, IMPORTS_SYMBOL, SITE_FIELDS, Checks
from triton_san.backend import runtime
from triton_san.description import Description
from triton_san.report.recorder import recorder

_serial_numbers = itertools.count()  # the loader knows a library by its name, even after the file has gone


def _unload(handle: int, path: str, owner: int) -> None:
    _ctypes.dlclose(handle)
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            os.unlink(path)


@cache
def _require_sanitizer() -> None:
    tool = settings.current().tool
    if not hasattr(ctypes.CDLL(None), f"__{tool}_init"):
        recorder.note_unchecked(f"kernels ran without the {tool} runtime: something reset LD_PRELOAD")


class LoadedKernel:
    def __init__(self, code: bytes, description: Description, checks: Checks) -> None:
        self.description = description
        runtime.library()
        if checks:
            _require_sanitizer()
        # The symbolizer and debuggers read the file later, and the cache's copy may be gone by then.
        chosen = settings.current()
        folder = chosen.run_directory if chosen.is_gathered else None
        descriptor, path = tempfile.mkstemp(f"-{next(_serial_numbers)}.so", "kernel-", folder)
        with open(descriptor, "wb") as file:
            file.write(code)
        try:
            library = ctypes.CDLL(path)
        finally:
            if not folder:
                os.unlink(path)
        weakref.finalize(self, _unload, library._handle, path, os.getpid()).atexit = False

        imports = (ctypes.c_void_p * len(description.imports)).in_dll(library, IMPORTS_SYMBOL)
        imports[:] = list(map(runtime.find_function, description.imports))
        entry, *accessors = (ctypes.c_int64 * (1 + len(description.accessors))).in_dll(library, EXPORTS_SYMBOL)
        accessor_of = dict(zip(description.accessors, accessors, strict=True))
        sites = (
            word
            for number, site in enumerate(description.sites)
            for word in (*(getattr(site, name) for name in SITE_FIELDS), accessor_of.get(number, 0))
        )
        self._tables = [runtime.words(table) for table in (description.uses, sites, description.traces)]
        self._struct = runtime.words(
            [
                entry,
                checks,
                description.arena_bytes,
                len(description.parameters),
                len(description.uses) - 1,
                *map(ctypes.addressof, self._tables),
                description.cost,
                any(site.observes for site in description.sites),
                bool(accessors),
                sum(1 << bit for bit, source in enumerate(description.sources) if source.cause == "division"),
            ]
        )
        self.address = ctypes.addressof(self._struct)
