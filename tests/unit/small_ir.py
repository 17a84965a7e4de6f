"""Builds small kernels in our IR, by hand."""

from triton_san.abi import Level, Operation, Tool
from triton_san.ir.core import Block, Builder, Kernel, Location, Value
from triton_san.ir.types import I32, Type
from triton_san.target import Target

POINTER = Type("ptr", pointee=I32)
TARGET = Target(Tool.ASAN, Level.BASELINE, has_function=lambda name: True)
PLACE = (Location("k", "k.py", 1, 1),)


class Small(Builder):
    """A block that is being written. `finish` makes it a kernel."""

    def __init__(self, *types):
        self.block = Block([Value(type) for type in types])
        self.arguments = self.block.arguments
        super().__init__(self.block.ops, PLACE)

    def lanes(self, count):
        return self.value("tile.make_range", [], I32.with_shape((count,)), start=0, end=count)

    def advance(self, pointer, offsets):
        pointer = self.splat(pointer, offsets.type.shape)
        return self.value("tile.addptr", [pointer, offsets], pointer.type)

    def access(self, operation, pointer, **named):
        results = [] if operation == Operation.STORE else [pointer.type.of("i32")]
        op = self.op("san.access", [], results, operation=operation, order="relaxed", scope="gpu", volatile=False)
        op.named = {"pointer": pointer, **named}
        return op

    def load(self, pointer, **named):
        return self.access(Operation.LOAD, pointer, **named).result

    def store(self, pointer, value, **named):
        return self.access(Operation.STORE, pointer, value=value, **named)

    def control(self, name, operands, types, *bodies):
        op = self.op(name, operands, types)
        op.regions = [[body.block] for body in bodies]
        return op

    def finish(self):
        self.op("tile.return")
        return Kernel("k", PLACE, [self.block], [])
