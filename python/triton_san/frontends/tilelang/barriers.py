"""Where TileLang's own passes have put barriers, read from the kernel as they lowered it.

Most lowered statements keep their source lines. A barrier between two of them is taken to stand before every statement
of the source from the one to the other, so a doubt makes a barrier too many and never one too few.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from triton_san.frontends.tilelang.sources import Chain, chain_of

_WAITS = ("tirx.tvm_storage_sync", "tl.mbarrier_wait_parity", "tirx.ptx_wait_barrier")
_SCANS = ("tl::CumSum", "tl::CumMax")


def statements(node: Any) -> Iterator[Any]:
    """In the order of the text, each before those nested in it."""
    kind = type(node).__name__
    if kind not in ("SeqStmt", "SBlockRealize", "SBlock"):
        yield node
    parts = node.seq if kind == "SeqStmt" else (getattr(node, name, None) for name in _PARTS.get(kind, ()))
    for part in parts:
        if part is not None:
            yield from statements(part)


_PARTS = {
    **dict.fromkeys(("For", "While", "AttrStmt", "SBlock"), ("body",)),
    "SBlockRealize": ("block",),
    "IfThenElse": ("then_case", "else_case"),
}


def _waits(statement: Any) -> bool:
    call = getattr(statement, "value", None)
    name = getattr(call.op, "name", "") if call is not None and type(call).__name__ == "Call" else ""
    if call is None or name != "tirx.call_extern":
        return name in _WAITS
    callee = call.args[0].value
    return callee.startswith(_SCANS) or (callee.startswith("tl::AllReduce") and len(call.args) > 2)  # across warps


def _holds_whole_block(statement: Any) -> bool:
    call = getattr(statement, "value", None)
    return _waits(statement) and call is not None and call.op.name == "tirx.tvm_storage_sync" and len(call.args) == 1


class Barriers:
    """It reads the lowered kernel when it is first asked."""

    def __init__(self, source: Any, lowered: Iterable[Any], are_inserted: bool) -> None:
        """`are_inserted` is false if the author has turned the pass off."""
        self._source, self._lowered, self.are_inserted = source, list(lowered), are_inserted

    @cached_property
    def _surely_before(self) -> set[Chain]:
        written, found = {chain_of(one): one for one in statements(self._source)}, set()
        for body in self._lowered:
            has_waited = False
            for statement in statements(body):
                chain = chain_of(statement)
                if _holds_whole_block(statement):
                    has_waited = chain not in written or not _waits(written[chain])
                elif chain and chain in written and has_waited:
                    found.add(chain)
                    has_waited = False
        return found

    def surely_comes_before(self, statement: Any) -> bool:
        """Whether TileLang has put a barrier for the whole block just before a statement."""
        return type(statement).__name__ != "SeqStmt" and chain_of(statement) in self._surely_before

    @cached_property
    def _before(self) -> set[Chain]:
        written = list(statements(self._source))
        chains = list(dict.fromkeys(map(chain_of, written)))
        numbers = {chain: number for number, chain in enumerate(chains) if chain}
        authored = {chain_of(statement) for statement in written if _waits(statement)}
        before: set[Chain] = set()
        for body in self._lowered:
            last, has_waited = -1, False
            for statement in statements(body):
                chain = chain_of(statement)
                if chain in numbers:
                    number = numbers[chain]
                    if has_waited:
                        before.update(chains[last + 1 : max(number, last + 1) + 1] if number != last else ())
                        before.add(chain)
                    last, has_waited = number, False
                has_waited |= _waits(statement) and chain not in authored
            before.update(chains[last + 1 :] if has_waited else ())
        # A pipeline reorders its statements, gives each stage a buffer of its own, and waits between them.
        for loop in written:
            if type(loop).__name__ == "For" and _is_pipelined(loop):
                before.update(map(chain_of, statements(loop)))
        return before

    def comes_before(self, statement: Any) -> bool:
        return type(statement).__name__ != "SeqStmt" and chain_of(statement) in self._before


def _is_pipelined(loop: Any) -> bool:
    return int(loop.annotations.get("num_stages", 0)) > 0 or "tl_pipeline_stage" in loop.annotations
