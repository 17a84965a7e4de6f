"""The table of operations, the verifier, and views."""

import ast
from pathlib import Path

import numpy as np
import pytest
from small_ir import POINTER, Small

import triton_san
from triton_san.abi import Operation
from triton_san.ir import attributes, views
from triton_san.ir.core import UnsupportedError, Value
from triton_san.ir.printer import show_kernel
from triton_san.ir.traits import OPERATIONS, Role, names_of
from triton_san.ir.types import BOOL, I32
from triton_san.ir.verifier import MalformedError, verify
from triton_san.lowering import module  # noqa: F401 (it registers the rules)
from triton_san.lowering.emit.registry import ELEMENTWISE, EXPANSIONS, STATEMENTS


def test_every_operation_has_a_rule_that_fits_its_role():
    assert OPERATIONS.keys() == {*ELEMENTWISE, *EXPANSIONS, *STATEMENTS, *names_of(Role.VIEW)}
    assert ELEMENTWISE.keys() <= set(names_of(Role.ELEMENTWISE))


def test_unknown_operation_is_refused_by_name_and_line():
    k = Small(I32)
    k.apply("tt.new_thing", *k.arguments)
    with pytest.raises(UnsupportedError, match=r"the operation tt.new_thing\n  at k.py:1:1"):
        verify(k.finish())


def escape(k):
    inner = Small()
    hidden = inner.constant(I32, 1)
    inner.op("scf.yield")
    k.control("scf.if", [k.constant(BOOL, 1)], [], inner)
    k.apply("math.absi", hidden)


@pytest.mark.parametrize(
    "spoil, problem",
    [
        (lambda k: k.apply("arith.addi", k.lanes(4)), "takes 2 operands"),
        (lambda k: k.apply("math.absi", Value(I32)), "isn't defined"),
        (escape, "isn't defined"),
        (lambda k: k.apply("arith.addi", k.lanes(4), k.lanes(8)), "different sizes"),
        (lambda k: k.store(k.advance(k.arguments[0], k.lanes(4)), k.lanes(8)), "different sizes"),
        (lambda k: k.lanes(6), "powers of two"),
        (lambda k: k.view(k.lanes(4), (4,), [0]), "each bit"),
        (lambda k: k.view(k.lanes(4), (4,), [0, 2]), "lanes lack"),
        (lambda k: k.load(k.lanes(4)), "no pointer"),
        (lambda k: k.op("tile.return"), "followed by more"),
        (lambda k: k.control("scf.if", [k.constant(BOOL, 1)], [], (lambda b: (b.lanes(2), b)[1])(Small())), "no term"),
    ],
)
def test_verifier_names_each_flaw(spoil, problem):
    k = Small(POINTER)
    k.store(k.advance(k.arguments[0], k.lanes(4)), k.lanes(4))
    verify(k.finish())
    k.ops.pop()
    spoil(k)
    with pytest.raises(MalformedError, match=problem):
        verify(k.finish())


def seen_through(view, lanes):
    return [sum((lane >> bit & 1) << source for source, bit in enumerate(view)) for lane in range(lanes)]


def test_views_move_lanes_as_numpy_does():
    source = np.arange(64).reshape(2, 4, 8)
    turned = views.permute((8, 2, 4), (2, 0, 1))
    assert seen_through(turned, 64) == source.transpose(2, 0, 1).ravel().tolist()
    assert views.compose(turned, views.permute((2, 4, 8), (1, 2, 0))) == views.identity(64)
    assert seen_through(views.broadcast((4, 1), (4, 2)), 8) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_kernel_is_printed_with_its_values_regions_and_lines():
    k, body = Small(POINTER, BOOL), Small()
    body.store(k.arguments[0], body.constant(I32, 7))
    body.op("scf.yield")
    k.control("scf.if", k.arguments[1:], [], body)
    assert show_kernel(k.finish()).splitlines() == [
        "kernel k",
        "^0(%0: ptr, %1: i1):",
        "  scf.if %1  # k.py:1",
        "    ^1():",
        "      %2: i32 = arith.constant {value=7}  # k.py:1",
        "      san.access pointer=%0, value=%2 "
        f"{{operation={Operation.STORE!r}, order='relaxed', scope='gpu', volatile=False}}  # k.py:1",
        "      scf.yield  # k.py:1",
        "  tile.return  # k.py:1",
    ]


def keys_in(node):
    """The literal keys that a node of the source uses on some `.attributes`."""

    def is_attributes(one):
        return isinstance(one, ast.Attribute) and one.attr == "attributes"

    if isinstance(node, ast.Subscript) and is_attributes(node.value):
        return [node.slice]
    if isinstance(node, ast.Compare) and is_attributes(node.comparators[0]):
        return [node.left]
    if isinstance(node, ast.Call) and is_attributes(getattr(node.func, "value", None)) and node.func.attr != "add":
        return [*node.args[:1], *(ast.Constant(keyword.arg) for keyword in node.keywords)]
    return []


def test_every_attribute_is_declared_and_every_declared_one_is_used():
    sources = [path.read_text() for path in Path(triton_san.__file__).parent.rglob("*.py") if path.stem != "attributes"]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    used = {key.value for node in nodes for key in keys_in(node) if isinstance(key, ast.Constant)}
    assert used - attributes.TRITONS - attributes.OURS.keys() == set()
    assert attributes.OURS.keys() - {node.value for node in nodes if isinstance(node, ast.Constant)} == set()
