"""A report's coverage as an LCOV tracefile. A mask is a branch with two ways: it ran, and it turned a lane off."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from triton_san.report.coverage import FunctionCoverage, counted_functions
from triton_san.report.finding import Report


def _record(file: str, functions: Sequence[FunctionCoverage]) -> Iterator[str]:
    path, names = Path(file), [function.name for function in functions]
    shown = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    yield "TN:"
    yield "SF:" + shown.replace("\n", "\\n").replace("\r", "\\r")  # the format has no way to quote them

    # LCOV knows a file's functions by their names alone.
    entered = {
        one.name + f"@{one.line}" * (names.count(one.name) > 1): (one.line, one.launched or bool(one.lines_run))
        for one in functions
    }
    yield from (f"FN:{line},{name}" for name, (line, _) in entered.items())
    yield from (f"FNDA:{ran:d},{name}" for name, (_, ran) in entered.items())
    yield from (f"FNF:{len(entered)}", f"FNH:{sum(ran for _, ran in entered.values())}")

    masks = [(line, column, (line, column) in one.false_masks) for one in functions for line, column in one.masks]
    for line, column, was_false in sorted(masks):  # a column names the same block in every run's file
        yield from (f"BRDA:{line},{column},0,1", f"BRDA:{line},{column},1,{was_false:d}")
    yield from (f"BRF:{2 * len(masks)}", f"BRH:{sum(1 + was_false for _, _, was_false in masks)}")

    masked = {line for line, _, _ in masks}  # genhtml wants a record for the line of each branch
    lines = masked.union(*(function.lines for function in functions))
    run = masked.union(*(function.lines_run for function in functions))
    yield from (f"DA:{line},{line in run:d}" for line in sorted(lines))
    yield from (f"LF:{len(lines)}", f"LH:{len(lines & run)}", "end_of_record")


def render(report: Report) -> str:
    by_file = groupby(counted_functions(report.sections.get("coverage", [])), key=lambda function: function.file)
    return "".join(f"{line}\n" for file, functions in by_file for line in _record(file, list(functions)))
