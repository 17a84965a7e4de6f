"""Prints a kernel's IR for people: `print(show_kernel(kernel))`, at any stage of the pipeline."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from triton_san.ir.core import Block, Kernel, Op, Region, Value
from triton_san.ir.types import Type


def show_type(type: Type) -> str:
    return f"{type.element}[{'x'.join(map(str, type.shape))}]" if type.shape else type.element


class _Printer:
    def __init__(self) -> None:
        self._values: dict[Value, int] = {}
        self._blocks: dict[Block, int] = {}

    def value(self, value: Value) -> str:
        return f"%{f'{value.name}.' if value.name else ''}{self._values.setdefault(value, len(self._values))}"

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {show_type(value.type)}" for value in values)

    def label(self, block: Block) -> str:
        return f"^{self._blocks.setdefault(block, len(self._blocks))}"

    def op(self, op: Op, indent: str) -> Iterator[str]:
        inputs = [*map(self.value, op.operands), *(f"{name}={self.value(value)}" for name, value in op.named.items())]
        inputs += [f"{self.label(one.block)}({', '.join(map(self.value, one.operands))})" for one in op.successors]
        attributes = ", ".join(f"{name}={value!r}" for name, value in op.attributes.items())
        parts = [f"{self.definitions(op.results)} =" if op.results else "", op.name, ", ".join(inputs)]
        parts += [attributes and f"{{{attributes}}}"]
        parts += [f" # {PurePath(frame.file).name}:{frame.line}" for frame in op.stack[:1]]
        yield indent + " ".join(filter(None, parts))
        for region in op.regions:
            yield from self.region(region, f"{indent}  ")

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for block in region:
            yield f"{indent}{self.label(block)}({self.definitions(block.arguments)}):"
            for op in block.ops:
                yield from self.op(op, f"{indent}  ")


def show_kernel(kernel: Kernel) -> str:
    return "\n".join([f"kernel {kernel.name}", *_Printer().region(kernel.body, "")])


def show_op(op: Op) -> str:
    return "\n".join(_Printer().op(op, ""))
