"""Acts on the markers of one launch: prints, gathers a traced program's variables, and gives a debugger its frames."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from triton_san.abi import NO_PROGRAM, Status, TapeOptions
from triton_san.frontends.triton.host_calls import BIND, wants_interpreter
from triton_san.ir.core import SourceFunction
from triton_san.launch.events import Launch
from triton_san.launch.tape.frames import Action, ProgramFrame, untraced
from triton_san.launch.tape.reading import Record, Tape, recording
from triton_san.launch.tape.values import Decoder, making_tensors
from triton_san.process import runtime
from triton_san.report.recorder import recorder

Variables = dict[str, list[torch.Tensor]]

_LIBRARIES = ("triton", "triton_san", "contextlib")


@dataclass(frozen=True)
class Watch:
    """Asks for the variables of one program."""

    program: int
    variables: Variables


def _add(variables: Variables, name: str, value: Any) -> None:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            _add(variables, f"{name}[{index}]", item)
    elif isinstance(value, torch.Tensor):
        variables.setdefault(name, []).append(value)
    elif isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        with making_tensors():
            _add(variables, name, torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None))


def _step_out_to_the_program() -> None:
    """Keeps a debugger that steps off the end of a kernel from stopping in the code that launched it."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame.f_trace, frame = None, frame.f_back


class Player:
    def __init__(self, launch: Launch, watch: Watch | None, is_debugged: bool, prints: bool) -> None:
        self._launch, self._watch, self._is_debugged = launch, watch, is_debugged
        self._options = TapeOptions(watch.program if watch else NO_PROGRAM, is_debugged, is_debugged or prints)
        self._tape, self._decoder = Tape(), Decoder(launch)
        self._queues: dict[int, deque[Record]] = {}  # of the programs that are to get frames
        self._program = NO_PROGRAM  # the one that has them
        self._may_resume = self._has_called = False
        self._refused: set[str] = set()

    def play(self, proceed: Action) -> None:
        def run() -> None:
            with recording(self._options, self._on_pause):
                proceed()
                self._catch_up()

        def debug() -> None:
            try:
                run()
            finally:
                _step_out_to_the_program()

        (untraced(debug) if self._is_debugged else run)()

    def _on_pause(self) -> None:
        self._may_resume = True
        try:
            self._catch_up()
        finally:
            self._may_resume = False
        self._set_pace()

    def _catch_up(self) -> None:
        self._read()
        while self._queues:
            self._program, self._has_called = next(iter(self._queues)), False
            sys.call_tracing(ProgramFrame(self, self.take()).run, ())
            del self._queues[self._program]
        self._has_called = False

    def _read(self) -> None:
        for record in self._tape.take():
            marker = record.marker
            if self._watch and record.program == self._watch.program and "helper" in marker:
                for name, value in self.variables(record).items():
                    _add(self._watch.variables, f"{marker['helper']}.{name}" if marker["helper"] else name, value)
            if marker["event"] == "print":
                with making_tensors():
                    self.action(record)()
            elif self._is_debugged and (marker["event"] == "enter" or record.program in self._queues):
                self._queues.setdefault(record.program, deque()).append(record)

    def _set_pace(self) -> None:
        """A debugger that uses `sys.monitoring` can't be seen, so a program that may have started one steps too."""
        runtime.call("step_tape", self._is_debugged and (self._has_called or sys.gettrace() is not None))

    def _globals(self, marker: Any) -> dict[str, Any]:
        source = self._launch.executable.source
        kernel = source and source.compiled and source.compiled.source.fn
        if kernel and kernel.__module__ == marker["module"]:
            return kernel.get_capture_scope()
        return getattr(sys.modules.get(marker["module"]), "__dict__", {})

    # What a frame needs; see `RunningProgram`

    def peek(self) -> Record | None:
        queue, library = self._queues[self._program], runtime.library()
        while not queue and self._may_resume and library.status() == Status.PAUSED:
            self._set_pace()
            library.resume()
            self._read()
        return queue[0] if queue else None

    def take(self) -> Record:
        return self._queues[self._program].popleft()

    def variables(self, record: Record) -> dict[str, Any]:
        return self._decoder.variables(record)

    def action(self, record: Record) -> Action:
        marker = record.marker
        if (code := marker["refused"]) and code not in self._refused and not wants_interpreter():
            self._refused.add(code)
            recorder.add_fact("host_calls", [{"file": marker["file"], "line": marker["line"], "code": code}])
        self._has_called |= marker["event"] == "call"
        scope = {**self._globals(marker), **self.variables(record), BIND: partial}
        for statement in marker["imports"]:
            exec(statement, scope)
        return eval(compile("\n" * (marker["line"] - 1) + marker["code"], marker["file"], "eval"), scope)

    def function(self, record: Record) -> tuple[SourceFunction, dict[str, Any]]:
        place, functions = (record.marker["file"], record.marker["line"]), self._launch.executable.description.functions
        return next(one for one in functions if (one.file, one.line) == place), self._globals(record.marker)
