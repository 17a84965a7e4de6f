"""Every libdevice function of the installed Triton links, however a kernel comes by it."""

from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.libdevice as portable
from lanewise import functions_of, overloads_of
from triton.language import core
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda
from triton.language.extra.cuda.libdevice import tanh as cuda_tanh
from triton.language.extra.hip import libdevice as hip
from triton.language.extra.hip.libdevice import tanh as hip_tanh
from triton.language.extra.libdevice import tanh
from triton.language.extra.libdevice import tanh as renamed

from triton_san import settings
from triton_san.compile import pipeline
from triton_san.compile.options import CompileOptions
from triton_san.frontends.triton import generator
from triton_san.ir.core import Block, Builder, Kernel, UnsupportedError
from triton_san.ir.types import Type
from triton_san.report.recorder import recorder

pytestmark = pytest.mark.only("asan")


def test_every_portable_name_has_a_body():
    bodies = functions_of(generator.module_map()[libdevice.__name__])
    assert len(bodies) > 190
    assert [name for name in functions_of(libdevice) if not core.is_builtin(bodies.get(name))] == []


@pytest.mark.parametrize("library", [cuda, hip])
def test_every_overload_links(library):
    def type_of(dtype):
        return Type(f"{'f' if dtype.is_floating() else 'i'}{dtype.primitive_bitwidth}")

    block = Block()
    builder = Builder(block.ops, ())
    for function in functions_of(library).values():
        for operands, (symbol, result) in overloads_of(function).items():
            values = [builder.constant(type_of(dtype), 0) for dtype in operands]
            builder.value("tile.extern_elementwise", values, type_of(result), symbol=symbol)
    builder.op("tile.return")
    # Lowering raises for a function that the runtime lacks.
    _, description = pipeline.to_llvm(
        Kernel("all", (), [block], []), CompileOptions.of(settings.current()).target("all")
    )
    assert len(description.imports) > 60


@triton.jit
def helper(x):
    return renamed(x)


@triton.jit(noinline=True)
def distant_helper(x):
    return libdevice.tanh(x)


@triton.jit
def apply(function: tl.constexpr, x):
    return function(x)


@triton.jit
def add_tanh(a, b):
    return a + b + 0 * tanh(a)


def test_every_way_to_reach_a_function():
    from triton.language.extra.libdevice import tanh as captured

    @triton.jit
    def kernel(x_ptr, out_ptr, NAME: tl.constexpr):
        lane = tl.arange(0, 8)
        x = tl.load(x_ptr + lane)
        local: tl.constexpr = tl.extra.libdevice
        results = (
            libdevice.tanh(x),
            portable.tanh(x),
            cuda.tanh(x),
            hip.tanh(x),
            tanh(x),
            renamed(x),
            cuda_tanh(x),
            hip_tanh(x),
            captured(x),
            helper(x),
            apply(tl.constexpr(tanh), x),
            local.tanh(x),
            libdevice.fast_tanhf(x),
            tl.extra.libdevice.tanh(x),
            tl.extra.cuda.libdevice.tanh(x),
            triton.language.extra.hip.libdevice.tanh(x),
            getattr(libdevice, NAME)(x),
            getattr(tl.extra.libdevice, NAME)(x),
        )
        for row in tl.static_range(len(results)):
            tl.store(out_ptr + row * 8 + lane, results[row])
        tl.store(out_ptr + 18 * 8, distant_helper(tl.load(x_ptr)))
        tl.store(out_ptr + 18 * 8 + 1, tl.reduce(x, 0, add_tanh))

    x, out = torch.linspace(-2, 3, 8), torch.zeros(19, 8)
    kernel[(1,)](x, out, "tanh")
    torch.testing.assert_close(out[:18], x.tanh().expand(18, 8))
    torch.testing.assert_close(out[18, :2], torch.stack([x[0].tanh(), x.sum()]))


@core.extern
def by_hand(symbol, result, *operands, _semantic=None):
    table = {tuple(operand.dtype for operand in operands): (symbol.value, core._unwrap_if_constexpr(result))}
    return core.extern_elementwise("", "", list(operands), table, is_pure=True, _semantic=_semantic)


def test_symbols_passed_by_hand():
    @triton.jit
    def kernel(x_ptr, out_ptr):
        lane = tl.arange(0, 8)
        x = tl.load(x_ptr + lane)
        results = (
            by_hand("__nv_fmaxf", tl.float32, x, -x),
            by_hand("llvm.exp2.f32", tl.float32, x),
            by_hand("llvm.nvvm.ex2.approx.ftz.f", tl.float32, x),
            by_hand("__ocml_exp2_f16", tl.float16, x.to(tl.float16)),
            by_hand("llvm.ctpop.i64", tl.int64, lane.to(tl.int64)),
            by_hand("__nv_signbitf", tl.int1, x),
            by_hand("__nv_popc", tl.int32, x < 0),
        )
        for row in tl.static_range(len(results)):
            tl.store(out_ptr + row * 8 + lane, results[row])

    x, out = torch.arange(-3.0, 5.0), torch.zeros(7, 8)
    kernel[(1,)](x, out)
    expected = [x.abs(), x.exp2(), x.exp2(), x.exp2(), torch.tensor([0, 1, 1, 2, 1, 2, 2, 3]), x < 0, x < 0]
    assert out.tolist() == [row.tolist() for row in expected]


def test_an_unknown_symbol_is_named_with_its_line():
    @triton.jit
    def kernel(x_ptr):
        tl.store(x_ptr, by_hand("my_own_function", tl.float32, tl.load(x_ptr)))

    with (
        mock.patch.object(recorder, "note_unchecked") as noted,
        pytest.raises(UnsupportedError, match=r"my_own_function\(f32\) -> f32\n  at .*test_libdevice_names.py:\d+"),
    ):
        kernel[(1,)](torch.zeros(1))
    noted.assert_called_once()
