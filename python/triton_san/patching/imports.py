"""Runs code when a module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from triton_san.patching import collector


class _Watcher:
    def __init__(
        self, name: str, callback: Callable[[], None], around: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self.name, self.callback, self.around = name, callback, around
        self.searching = False

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and not spec.loader:  # a namespace package gets its loader only with a module
            importlib.util.module_from_spec(spec)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                if module.__name__ != self.name or self not in sys.meta_path:  # one loader may serve many modules
                    return execute(module)
                with self.around():
                    execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self.callback()

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec


class _LateWatcher:
    """For a module whose import has begun. It looks again at each later import."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self.name, self.callback = name, callback
        self.has_told = False  # it can't leave sys.meta_path while Python is walking that list

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        if not self.has_told and _is_imported(self.name):
            self.has_told = True
            self.callback()


def _is_foreign(finder: object) -> bool:
    return not isinstance(finder, _Watcher | _LateWatcher)


@cache
def _stay_first() -> None:
    """A finder that is put before ours would hide the modules that it loads, as pytest's does with `test*.py`."""
    machinery: Any = sys.modules["_frozen_importlib"]
    search = machinery._find_spec

    def search_with_ours_first(*args: Any, **kwargs: Any) -> Any:
        if sys.meta_path and (ordered := sorted(sys.meta_path, key=_is_foreign)) != sys.meta_path:
            sys.meta_path[:] = ordered
        return search(*args, **kwargs)

    machinery._find_spec = search_with_ours_first


def _watch(finder: _Watcher | _LateWatcher) -> None:
    _stay_first()
    sys.meta_path.insert(0, finder)


def _is_imported(name: str) -> bool:
    return name in sys.modules and not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False)


def after_import(name: str, callback: Callable[[], None]) -> None:
    if _is_imported(name):
        callback()
    elif name in sys.modules:
        _watch(_LateWatcher(name, callback))
    else:
        _watch(_Watcher(name, callback, nullcontext))


def before_import(name: str, callback: Callable[[], object]) -> None:
    """Calls back when a module is in `sys.modules`, and is about to run."""

    @contextmanager
    def tell_first() -> Iterator[None]:
        callback()
        yield

    _watch(_Watcher(name, lambda: None, tell_first))


def import_without_collecting(name: str) -> None:
    """A large import makes almost no garbage, so none is looked for while it lasts."""
    if name not in sys.modules:
        _watch(_Watcher(name, lambda: None, collector.paused))
