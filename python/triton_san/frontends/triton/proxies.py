"""Proxy fences and barriers in inline PTX, and the accesses that the copy engine makes for a descriptor."""

import re
from collections.abc import Sequence

from triton_san.abi import Async
from triton_san.analysis.flow import descriptor_uses
from triton_san.frontends.buffers.events import announce_always
from triton_san.ir.core import Builder, Kernel, Op, Value

# Only what every thread runs: a statement with no predicate, in assembly with no branch
_ORDERING = re.compile(
    r"(?:^|(?<=[;{}]))\s*(?:"
    r"fence\.proxy\.async(?P<space>\.global|\.shared::(?:cta|cluster))?"
    r"|(?:bar|barrier)(?:\.cta)?\.sync(?:\.aligned)?\s+\d+(?:\s*,\s*(?P<threads>\d+))?"
    r")\s*;"
)
_COMMENT = re.compile(r"//[^\n]*")
_BRANCH = re.compile(r"\bbra\b")


def take_ordering(builder: Builder, op: Op) -> Sequence[Value] | None:
    """Moves the fences and barriers out of inline assembly. The rest of it works on registers, and has no order."""
    text = _COMMENT.sub("", op.attributes["asm_string"])
    if _BRANCH.search(text) or not _ORDERING.search(text):
        return None
    for statement in _ORDERING.finditer(text):
        if "fence" not in statement[0]:
            builder.op("san.barrier", **({"awaited": int(statement["threads"])} if statement["threads"] else {}))
            continue
        if statement["space"] != ".global":
            announce_always(builder, Async.FENCE_SHARED)
        if statement["space"] in (None, ".global"):
            announce_always(builder, Async.FENCE_GLOBAL)
    op.attributes["asm_string"] = rest = _ORDERING.sub("", text)
    return None if ";" in rest else [builder.constant(result.type, 0) for result in op.results]


def mark_proxied(kernel: Kernel) -> None:
    for access in descriptor_uses(kernel.body):
        access.attributes.setdefault("traits", {})["proxied"] = 1
