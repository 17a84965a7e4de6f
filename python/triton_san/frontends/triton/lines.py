"""Says in a kernel's IR which source lines each block stands for, even those that leave no operation behind.

The generator puts a print before each run of statements that is entered only at its top. A print survives every pass,
so it follows its statements through inlining, unrolling and branches on constants.
"""

import ast
import json
from collections.abc import Iterable, Iterator, Sequence

from triton_san.ir.core import Op, Region
from triton_san.ir.traits import CONTROL

LINES_PREFIX = "triton-san lines:"

_FRAMEWORKS = ("triton", "torch")  # Inductor's generated modules are in torch's package too


class Mapped:
    """Triton's "caller context" for the functions under `tl.map_elementwise`, in which it allows no print.

    Their markers follow the call instead, so all their lines count as run.
    """

    def __init__(self) -> None:
        self.markers: list[str] = []

    def mangle(self) -> str:
        return "_mapped"

    def initialize_callee(self, function: object, builder: object) -> None:
        pass


def is_covered(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _FRAMEWORKS


def lines_of(statements: Iterable[ast.AST]) -> list[int]:
    """The first line of each statement that does something, counted from the function's `def`, which is 0."""
    return [
        node.lineno - 1
        for node in statements
        if isinstance(node, ast.stmt)
        and not isinstance(node, ast.FunctionDef)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def _may_return(statement: ast.stmt) -> bool:
    inner = (*getattr(statement, "body", ()), *getattr(statement, "orelse", ()))
    return isinstance(statement, ast.Return) or any(map(_may_return, inner))


def straight_runs(statements: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """Splits a suite after each statement that may return, and drops what follows one that does."""
    run = []
    for statement in statements:
        run.append(statement)
        if isinstance(statement, ast.Return):
            break
        if _may_return(statement):
            yield run
            run = []
    if run:
        yield run


def marker(file: str, first_line: int, statements: Sequence[ast.stmt]) -> str:
    return LINES_PREFIX + json.dumps([[file, first_line + line] for line in lines_of(statements)])


def _take_markers(ops: list[Op]) -> set[tuple[str, int]]:
    lines: set[tuple[str, int]] = set()
    kept = []
    for op in ops:
        if op.name == "tile.print" and op.attributes["prefix"].startswith(LINES_PREFIX):
            lines.update(map(tuple, json.loads(op.attributes["prefix"].removeprefix(LINES_PREFIX))))
            continue
        kept.append(op)
        for region in op.regions:
            if op.name in CONTROL:
                gather_lines(region)
            else:  # a combiner starts whenever its operation does, and must stay fit for vectors
                lines |= _take_markers(region[0].ops)
                gather_lines(region[1:])
    ops[:] = kept
    return lines


def gather_lines(region: Region) -> None:
    """Replaces the prints of each block by one `san.lines` at its start."""
    for block in region:
        if lines := _take_markers(block.ops):
            block.ops.insert(0, Op("san.lines", attributes={"lines": sorted(lines)}))
