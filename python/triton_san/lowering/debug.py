"""Debug information: a location, with its inlined callers, for each place that a report can name."""

import os

from llvmlite import ir

from triton_san.ttir.ir import Frame, Kernel, Stack


class DebugInfo:
    def __init__(self, module: ir.Module, kernel: Kernel) -> None:
        self.module = module
        self.kernel = kernel
        self.root = kernel.stack[-1] if kernel.stack else Frame(kernel.name, "<unknown>", 0, 0)
        self.unit = module.add_debug_info(
            "DICompileUnit",
            {
                # gdb prints arrays and typed pointers for C, and nothing for Python.
                "language": ir.DIToken("DW_LANG_C11"),
                "file": self._file(self.root.file),
                "producer": "triton-san",
                "emissionKind": ir.DIToken("FullDebug"),
            },
            is_distinct=True,
        )
        module.add_named_metadata("llvm.dbg.cu", self.unit)
        for name, version in (("Debug Info Version", 3), ("Dwarf Version", 5)):
            module.add_named_metadata("llvm.module.flags", [ir.IntType(32)(2), name, ir.IntType(32)(version)])
        self._helpers: dict[tuple[str, str], ir.DIValue] = {}
        self._locations: dict[tuple[Stack, ir.DIValue], ir.DIValue] = {}

    def _file(self, path: str) -> ir.DIValue:
        return self.module.add_debug_info(
            "DIFile", {"filename": os.fsencode(path).decode(errors="replace"), "directory": ""}
        )

    def subprogram(self, frame: Frame) -> ir.DIValue:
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
        return self.module.add_debug_info("DISubprogram", fields, is_distinct=True)

    def _helper(self, frame: Frame) -> ir.DIValue:
        key = frame.function, frame.file
        if key not in self._helpers:
            self._helpers[key] = self.subprogram(frame)
        return self._helpers[key]

    def location(self, stack: Stack, function: ir.DIValue) -> ir.DIValue:
        """Where a stack is, inside the LLVM function that has the given subprogram."""
        if not stack or (stack[-1].function, stack[-1].file) != (self.root.function, self.root.file):
            stack = (*stack, Frame(self.root.function, self.root.file, 0, 0))
        if (stack, function) not in self._locations:
            fields = {"line": stack[0].line, "column": stack[0].column, "scope": function}
            if stack[1:]:
                fields |= {"scope": self._helper(stack[0]), "inlinedAt": self.location(stack[1:], function)}
            self._locations[stack, function] = self.module.add_debug_info("DILocation", fields)
        return self._locations[stack, function]
