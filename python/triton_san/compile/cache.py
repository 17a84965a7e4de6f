"""Puts our keys and our store under Triton's cache."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any

from triton import knobs

from triton_san.compile.keys import digest
from triton_san.compile.store import Store
from triton_san.patching import Patches

patches = Patches()
_ours: set[str] = set()  # a plain CPU run may share its process with a GPU's backend


@patches.wrap("triton.compiler.compiler:get_cache_key", "key kernels by triton-san's code and options")
def _key(stock: Callable[..., str], source: Any, backend: Any, options: Any, env_vars: dict[str, str]) -> str:
    if not hasattr(options, "sanitizer"):
        return stock(source, backend, options, env_vars)
    source = copy.copy(source)
    source.attrs = {}  # alignment changes nothing here, so kernels aren't compiled again for it
    result = digest(source.hash(), backend.hash(), options.hash(), sorted(env_vars.items()))
    _ours.add(hashlib.sha256(result.encode()).hexdigest())
    return result


@patches.wrap("triton.compiler.compiler:get_cache_manager", "survive a damaged or read-only cache")
def _manager(stock: Callable[[str], Any], key: str) -> Any:
    return Store(key) if key in _ours and not knobs.cache.manager_class else stock(key)


@patches.replace("triton.runtime.jit:JITCallable.cache_key", "report a copy of a kernel in its own file")
def _with_file_name(stock: Any) -> property:
    return property(lambda jit: digest(stock.fget(jit), jit.fn.__code__.co_filename, jit.raw_src[-1:]))
