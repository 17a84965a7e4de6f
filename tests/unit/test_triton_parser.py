"""MLIR's generic form, and its translation to our IR."""

import pytest

from triton_san.abi import Operation
from triton_san.frontends.triton.normalize import read_kernel
from triton_san.ir.core import UnsupportedError
from triton_san.ir.types import Type
from triton_san.ir.verifier import verify


def read(body):
    return read_kernel(f"""
#place = loc("a \\22b\\22.py":3:5)
"builtin.module"() ({{
  "tt.func"() <{{function_type = (!tt.ptr<f32>, i1) -> (), sym_name = "k"}}> ({{
  ^bb0(%p: !tt.ptr<f32> loc("x_ptr"(#place)), %flag: i1):
    {body}
    "tt.return"() : () -> ()
  }}) : () -> ()
}}) : () -> ()
""")


def test_load_becomes_an_access_with_its_stack_and_name():
    kernel = read("""
    %0 = "tt.splat"(%p) : (!tt.ptr<f32>) -> tensor<2x4x!tt.ptr<f32>>
    %1 = "tt.load"(%0) <{isVolatile = true}> : (tensor<2x4x!tt.ptr<f32>>) -> tensor<2x4xf32>
        loc("x"(callsite("h.py":9:1 at #place)))
    """)
    verify(kernel)
    view, load, end = kernel.body[0].ops
    assert (view.name, load.name, end.name) == ("san.view", "san.access", "tile.return")
    assert (load.attributes["operation"], load.named) == (Operation.ATOMIC_LOAD, {"pointer": view.result})
    assert (load.result.type, load.result.name, kernel.parameters[0].name) == (Type("f32", (2, 4)), "x", "x_ptr")
    assert [(frame.file, frame.line) for frame in load.stack] == [("h.py", 9), ('a "b".py', 3)]


@pytest.mark.parametrize(
    "literal, type, name, bits",
    [
        ("-7", "i32", "arith.constant", -7),
        ("1.500000e+00", "f16", "arith.constant", 0x3E00),
        ("dense<0xFF800000>", "tensor<4xf32>", "arith.constant", 0xFF800000),
        ("dense<[[1, 2], [3, 4]]>", "tensor<2x2xi8>", "san.table", (1, 2, 3, 4)),
        ('dense<"0x01000200">', "tensor<2xi16>", "san.table", (1, 2)),
    ],
)
def test_constants_are_read_as_bits(literal, type, name, bits):
    op = read(f'%0 = "arith.constant"() <{{value = {literal} : {type}}}> : () -> {type}').body[0].ops[0]
    assert (op.name, op.attributes["value"]) == (name, bits)


def test_blocks_come_after_those_that_lead_to_them():
    kernel = read("""
    "cf.br"()[^bb2] : () -> ()
  ^bb1:
    "cf.br"(%late)[^bb3] : (i32) -> ()
  ^bb2:
    %late = "arith.constant"() <{value = 1 : i32}> : () -> i32
    "cf.br"()[^bb1] : () -> ()
  ^bb3(%passed: i32):
    """)
    verify(kernel)
    assert [block.ops[0].name for block in kernel.body] == ["cf.br", "arith.constant", "cf.br", "tile.return"]


@pytest.mark.parametrize(
    "body, cause",
    [
        ('%0 = "tt.novel"() : () -> i32', "the operation tt.novel"),
        ('%0 = "tt.novel"() : () -> !tt.novelty', "values of the type !tt.novelty"),
        ('%0 = "tt.novel"() -> i32', "expected ':'"),
    ],
)
def test_what_is_not_understood_is_named(body, cause):
    with pytest.raises(UnsupportedError, match=cause):
        verify(read(body))
