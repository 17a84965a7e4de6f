"""Debug information: a location, with its inlined callers, for each place that a report can name."""

import os

from llvmlite import ir

from triton_san.ir.core import Kernel, Location, Stack
from triton_san.ir.types import Type
from triton_san.lowering.emit.llvm import StoredTile


class _Distinct(ir.DIValue):
    """llvmlite would merge equal nodes even if they are distinct, and hash each one's whole chain of scopes."""

    __eq__, __hash__ = object.__eq__, object.__hash__


class DebugInfo:
    def __init__(self, module: ir.Module, kernel: Kernel, has_variables: bool) -> None:
        self.module = module
        self.has_variables = has_variables
        self.kernel = kernel
        self.root = kernel.stack[-1] if kernel.stack else Location(kernel.name, "<unknown>", 0, 0)
        self.unit = self._distinct(
            "DICompileUnit",
            {
                # gdb prints arrays and typed pointers for C, and nothing for Python.
                "language": ir.DIToken("DW_LANG_C11"),
                "file": self._file(self.root.file),
                "producer": "triton-san",
                "emissionKind": ir.DIToken("FullDebug"),
            },
        )
        module.add_named_metadata("llvm.dbg.cu", self.unit)
        for name, version in (("Debug Info Version", 3), ("Dwarf Version", 5)):
            module.add_named_metadata("llvm.module.flags", [ir.IntType(32)(2), name, ir.IntType(32)(version)])
        self.variables: dict[tuple[str, str, Stack], tuple[Type, StoredTile]] = {}  # by name, helper and callers
        self._helpers: dict[tuple[str, str, Stack], ir.DIValue] = {}
        self._blocks: dict[ir.DIValue, ir.DIValue] = {}  # the innermost that is open, in each subprogram
        self._locations: dict[tuple[Stack, ir.DIValue], ir.DIValue] = {}

    def _distinct(self, kind: str, fields: dict[str, object]) -> ir.DIValue:
        return _Distinct(self.module, True, kind, fields.items(), name=str(len(self.module.metadata)))

    def _file(self, path: str) -> ir.DIValue:
        return self.module.add_debug_info(
            "DIFile", {"filename": os.fsencode(path).decode(errors="replace"), "directory": ""}
        )

    def subprogram(self, frame: Location) -> ir.DIValue:
        sources = (
            source for source in self.kernel.functions if (source.name, source.file) == (frame.function, frame.file)
        )
        line = next((source.line for source in sources), frame.line)
        fields = {
            "name": frame.function,
            "scope": self._file(frame.file),
            "file": self._file(frame.file),
            "line": line,
            "scopeLine": line,
            "type": self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([None])}),
            "spFlags": ir.DIToken("DISPFlagDefinition"),
            "unit": self.unit,
        }
        return self._distinct("DISubprogram", fields)

    def _rooted(self, stack: Stack) -> Stack:
        if stack and (stack[-1].function, stack[-1].file) == (self.root.function, self.root.file):
            return stack
        return (*stack, Location(self.root.function, self.root.file, 0, 0))

    def _innermost(self, stack: Stack, function: ir.DIValue) -> ir.DIValue:
        """The subprogram of a stack's first frame. Calls that shared one would see each other's variables."""
        if len(stack) == 1:
            return function
        key = stack[0].function, stack[0].file, stack[1:] if self.has_variables else ()
        if key not in self._helpers:
            self._helpers[key] = self.subprogram(stack[0])
        return self._helpers[key]

    def open_block(self, stack: Stack, function: ir.DIValue) -> None:
        """Starts a scope that lasts for the rest of the frame, so that a variable shows once it has a value."""
        stack = self._rooted(stack)
        subprogram, frame = self._innermost(stack, function), stack[0]
        fields = {"file": self._file(frame.file), "line": frame.line, "column": frame.column}
        self._blocks[subprogram] = self._distinct(
            "DILexicalBlock", {"scope": self._blocks.get(subprogram, subprogram), **fields}
        )
        self._locations.clear()

    def location(self, stack: Stack, function: ir.DIValue) -> ir.DIValue:
        """Where a stack is, inside the LLVM function that has the given subprogram."""
        stack = self._rooted(stack)
        if (stack, function) not in self._locations:
            subprogram = self._innermost(stack, function)
            fields = {
                "line": stack[0].line,
                "column": stack[0].column,
                "scope": self._blocks.get(subprogram, subprogram),
            }
            if stack[1:]:
                fields["inlinedAt"] = self.location(stack[1:], function)
            self._locations[stack, function] = self.module.add_debug_info("DILocation", fields)
        return self._locations[stack, function]
