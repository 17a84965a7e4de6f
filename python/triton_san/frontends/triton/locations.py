"""Turns the locations that the parser has read into stacks of the kernel's source lines."""

from typing import Any

from triton_san.ir.core import Location, SourceFunction, Stack


class Locations:
    def __init__(self, aliases: dict[str, Any], functions: list[SourceFunction], counts_from_zero: bool) -> None:
        self.aliases = aliases
        self.functions = sorted(functions, key=lambda function: -function.line)
        self.counts_from_zero = counts_from_zero
        self.resolved: dict[Any, tuple[Stack, str | None]] = {None: ((), None)}

    def resolve(self, location: Any) -> tuple[Stack, str | None]:
        """The stack, and the name of the variable."""
        if location not in self.resolved:
            match location:
                case ("file", file, line, column):
                    self.resolved[location] = (self.frame(file, line, column),), None
                case ("name", name, inner):
                    self.resolved[location] = self.resolve(inner)[0], name
                case ("call", callee, caller):
                    stack, name = self.resolve(callee)
                    self.resolved[location] = stack + self.resolve(caller)[0], name
                case alias:
                    self.resolved[location] = self.resolve(self.aliases[alias])
        return self.resolved[location]

    def frame(self, file: str, line: int, column: int) -> Location:
        for function in self.functions:
            if function.file == file and function.line <= line <= function.line + function.text.count("\n"):
                return Location(function.name, file, line, column + self.counts_from_zero * (function.indent + 1))
        return Location("<unknown>", file, line, column)
