"""The C++ runtime, as ctypes sees it."""

import ctypes
import os
from collections.abc import Iterable
from functools import cache
from typing import Any

from triton_san import abi, settings
from triton_san.abi import Level
from triton_san.installation import InstallationError, native_file

LEVEL_VARIABLE = "TRITON_SAN_CPU"


def words(values: Iterable[int]) -> ctypes.Array[ctypes.c_int64]:
    items = list(values)
    return (ctypes.c_int64 * len(items))(*items)


def _ctype(spelled: str) -> Any:
    named = {"void": None, "const char *": ctypes.c_char_p}
    return named.get(spelled, ctypes.c_void_p if spelled.endswith("*") else ctypes.c_int64)


def _bind(runtime: ctypes.CDLL, name: str, result: str, *parameters: str) -> Any:
    bound = runtime[f"triton_san_{name}"]
    bound.restype, bound.argtypes = _ctype(result), list(map(_ctype, parameters))
    return bound


@cache
def library() -> ctypes.CDLL:
    """The functions of `abi.FUNCTIONS` are its attributes."""
    runtime = ctypes.CDLL(str(native_file("libtriton_san_runtime.so")), ctypes.RTLD_GLOBAL)
    for name, signature in abi.FUNCTIONS.items():
        setattr(runtime, name, _bind(runtime, name, *signature))
    chosen = settings.current()
    runtime.configure(words(abi.Options(chosen.worker_threads, chosen.seed is not None, chosen.seed or 0)))
    return runtime


@cache
def _function(name: str, parameters: int) -> Any:
    return _bind(library(), name, "i64", *["i64"] * parameters)


def call(name: str, *arguments: int) -> int:
    """For a function that one check exports. Its parameters, and its result if it has one, are all words."""
    return _function(name, len(arguments))(*arguments)


@cache
def level() -> Level:
    """This CPU's, or a lower one if the environment asks."""
    name = os.environ.get(LEVEL_VARIABLE, Level.AVX512.name).upper()
    if name not in Level.__members__:
        raise InstallationError(f"{LEVEL_VARIABLE} must be one of {', '.join(Level.__members__).lower()}")
    return min(Level(library().level()), Level[name])


@cache
def find_function(name: str) -> int | None:
    return library().find_function(name.encode(), level())


@cache
def without_driver() -> ctypes.CDLL:
    """Loads the library that keeps torch's tracers from the driver. Call it before torch is imported.

    See runtime/torch/no_accelerator.cpp.
    """
    return ctypes.CDLL(str(native_file("libtriton_san_no_accelerator.so")), ctypes.RTLD_GLOBAL)
