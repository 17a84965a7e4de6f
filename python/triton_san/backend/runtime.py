"""The C++ runtime, as ctypes sees it."""

import ctypes
import os
from collections.abc import Iterable
from functools import cache
from typing import Any

from triton_san import settings
from triton_san.abi import Level
from triton_san.installation import InstallationError, native_file

LEVEL_VARIABLE = "TRITON_SAN_CPU"

_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "configure": (None, _POINTER),
    "launch": (_WORD, ctypes.c_char_p),
    "resume": (_WORD,),
    "status": (_WORD,),
    "cancel": (None,),
    "release": (None,),
    "programs_started": (_WORD,),
    "take_faults": (ctypes.c_char_p,),
    "replay_race": (None, _POINTER),
    "ask_asan": (None, *[_WORD] * 4),
    "level": (_WORD,),
    "find_function": (_POINTER, ctypes.c_char_p, _WORD),
    "fill_unwritten": (None, *[_WORD] * 3),
    "find_unwritten": (_WORD, *[_WORD] * 5),
}


def words(values: Iterable[int]) -> ctypes.Array[ctypes.c_int64]:
    items = list(values)
    return (_WORD * len(items))(*items)


@cache
def library() -> ctypes.CDLL:
    """Its functions are attributes, without their prefix."""
    runtime = ctypes.CDLL(str(native_file("libtriton_san_runtime.so")), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = runtime[f"triton_san_{name}"]
        function.restype, function.argtypes = result, arguments
        setattr(runtime, name, function)
    chosen = settings.current()
    runtime.configure(
        words([chosen.threads or len(os.sched_getaffinity(0)), chosen.seed is not None, chosen.seed or 0])
    )
    return runtime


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
