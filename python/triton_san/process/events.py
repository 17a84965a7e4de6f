"""The two ways in which one part of triton-san lets another see what it does, without knowing it by name."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Handler = TypeVar("Handler")


class Announcement(Generic[Arguments]):
    """Something that has happened. Its listeners are called in the order in which they came, and may raise."""

    def __init__(self) -> None:
        self.listeners: list[Callable[Arguments, Any]] = []

    def listen(self, listener: Callable[Arguments, Any]) -> None:
        if listener not in self.listeners:
            self.listeners.append(listener)

    def emit(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        for listener in self.listeners:
            listener(*args, **kwargs)


class Chain(Generic[Handler]):
    """Handlers that surround some work, each of which decides whether and how the work goes on.

    Each handler has a stage. An earlier stage is further out, and within one stage so is whoever came first.
    """

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.handlers: tuple[Handler, ...] = ()  # outermost first
        self._stages: dict[Handler, int] = {}
        self._on_change = on_change

    def add(self, stage: int, handler: Handler) -> None:
        if handler not in self._stages:
            self._replace({**self._stages, handler: stage})

    def remove(self, handler: Handler) -> None:
        if handler in self._stages:
            self._replace({other: stage for other, stage in self._stages.items() if other != handler})

    def _replace(self, stages: dict[Handler, int]) -> None:
        self._stages, self.handlers = stages, tuple(sorted(stages, key=stages.__getitem__))
        self._on_change()
