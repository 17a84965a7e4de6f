"""The one way in which torch, Triton and Python's own modules are changed, and the table of every such change.

A module declares its patches on a `Patches` object, and applies them when their time has come. A target that the
installed version lacks counts as "not checked", so that a new release can't switch a check off in silence.
`host/patches.py` lists the modules that have patches, for `doctor` and the tests.
"""

import functools
import importlib.util
import pkgutil
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from triton_san.patching.imports import after_import, before_import

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Patch:
    target: str  # as in "torch.library:Library.impl"
    reason: str  # completes "in order to"
    make: Callable[[Any], Any]  # the replacement, given what is there now
    optional: bool = False  # only some versions have the target, and where it is missing nothing can use it
    adds: bool = False  # only its owner must exist; `make` may be given None

    def locate(self) -> tuple[Any, str] | None:
        """The object that holds the target, and its name there. This imports the target's module."""
        module, _, path = self.target.partition(":")
        owners, _, name = path.rpartition(".")
        try:
            owner = pkgutil.resolve_name(f"{module}:{owners}")
        except (ImportError, AttributeError):
            return None
        return (owner, name) if self.adds or _find(owner, name) is not None else None

    @property
    def complaint(self) -> str:
        return f"this installation has no {self.target.replace(':', '.')}, which triton-san changes to {self.reason}"

    def apply(self) -> None:
        if found := self.locate():
            setattr(*found, self.make(_find(*found)))
        else:
            self._note_missing()

    def _note_missing(self) -> None:
        if not self.optional:
            from triton_san.report.recorder import recorder

            recorder.note_unchecked(self.complaint)

    def apply_on_import(self) -> None:
        """Waits for each package on the way in turn, so that a module that has gone is noticed too."""

        def descend(module: str, rest: list[str]) -> None:
            child = ".".join([module, *rest[:1]])
            if not rest:
                self.apply()
            elif child in sys.modules or (hasattr(sys.modules[module], "__path__") and importlib.util.find_spec(child)):
                after_import(child, lambda: descend(child, rest[1:]))
            else:
                self._note_missing()

        top, *rest = self.target.partition(":")[0].split(".")
        if top in sys.modules:  # its `__path__` is there even while it is being imported
            descend(top, rest)
        else:
            before_import(top, lambda: descend(top, rest))


def _find(owner: Any, name: str) -> Any:
    """A class's own descriptor, and not what that would give."""
    return vars(owner)[name] if isinstance(owner, type) and name in vars(owner) else getattr(owner, name, None)


TABLE: list[Patch] = []


class Patches:
    """Those of one module."""

    def __init__(self) -> None:
        self._pending: list[Patch] = []
        self._applying = threading.RLock()  # a second thread must not go on while the first is half way

    def add(self, patch: Patch) -> None:
        self._pending.append(patch)
        TABLE.append(patch)

    def replace(self, target: str, reason: str, **options: bool) -> Callable[[Function], Function]:
        """Declares `make(stock)`, which returns what takes the target's place."""

        def declare(make: Function) -> Function:
            self.add(Patch(target, reason, make, **options))
            return make

        return declare

    def wrap(self, target: str, reason: str, **options: bool) -> Callable[[Function], Function]:
        """Declares `wrapper(stock, *args, **kwargs)`. The target stays a plain function, as torch._dynamo needs."""

        def declare(wrapper: Function) -> Function:
            def make(stock: Callable[..., Any]) -> Callable[..., Any]:
                return functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs))

            self.add(Patch(target, reason, make, **options))
            return wrapper

        return declare

    def apply(self) -> None:
        """Applies each patch once: now, or else as soon as its target's module has been imported."""
        with self._applying:
            while self._pending:
                self._pending.pop(0).apply_on_import()
