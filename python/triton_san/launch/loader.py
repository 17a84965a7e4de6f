"""Loads a compiled kernel, and describes it to the runtime."""

import _ctypes
import ctypes
import itertools
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cache

from triton_san import abi, settings
from triton_san.abi import EXPORTS_SYMBOL, IMPORTS_SYMBOL, SEEN_SYMBOL, Tool
from triton_san.description import Description
from triton_san.launch.coverage import KernelCoverage
from triton_san.process import runtime
from triton_san.report.recorder import recorder

_serial_numbers = itertools.count()  # the loader knows a library by its name, even after the file has gone


def _unload(handle: int, path: str, owner: int) -> None:
    _ctypes.dlclose(handle)
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            os.unlink(path)


@cache
def _require_sanitizer(tool: str) -> None:
    if not hasattr(ctypes.CDLL(None), f"__{tool}_init"):
        recorder.note_unchecked(f"kernels ran without the {tool} runtime: something reset LD_PRELOAD")


class LoadedKernel:
    def __init__(self, code: bytes, description: Description, tool: Tool, residents: int = 0) -> None:
        self.description = description
        runtime.library()
        if tool:
            _require_sanitizer("asan" if Tool.ASAN in tool else "tsan")
            for reason in description.unchecked:
                recorder.note_unchecked(reason)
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
            for word in site.traits._replace(accessor=accessor_of.get(number, 0))
        )
        self._tables = [runtime.words(table) for table in (description.uses, sites, description.traces)]
        uses, site_table, traces = map(ctypes.addressof, self._tables)
        seen = (ctypes.c_char * (len(description.sites) + 1)).in_dll(library, SEEN_SYMBOL)
        self.coverage = KernelCoverage(description, seen, is_checked=bool(tool))
        kernel = abi.Kernel(
            entry=entry,
            tool=tool,
            arena_bytes=description.arena_bytes,
            argument_count=len(description.parameters),
            tensor_count=len(description.uses) - 1,
            uses=uses,
            sites=site_table,
            seen=ctypes.addressof(seen),
            traces=traces,
            cost=description.cost,
            residents=residents,
            observes=any(site.traits.observes for site in description.sites),
            instrumented=bool(accessors),
            scans=any(site.traits.scanned for site in description.sites),
            replays=description.replays,
            dropping_taints=sum(1 << bit for bit, source in enumerate(description.sources) if source.drops),
        )
        self._struct = runtime.words(kernel)
        self.address = ctypes.addressof(self._struct)
