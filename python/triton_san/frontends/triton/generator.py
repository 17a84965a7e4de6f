"""Runs Triton's front end so that it keeps what a checker needs, and prints the result.

Stock Triton drops signedness, the lines of hints, and assertions outside debug mode, and before 3.8 it
places an operation at its last argument. The subclasses here mend that, for our backend's kernels only.
"""

import ast
import json
import math
import re
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir, nvidia, passes

from triton_san.frontends.triton import layouts, lines
from triton_san.frontends.triton.descriptors import MAKES_ATTRIBUTE, DescriptorSemantic
from triton_san.frontends.triton.normalize import EXTREME_PREFIX, HINT_PREFIX
from triton_san.frontends.triton.parser import FUNCTIONS_ATTRIBUTE
from triton_san.frontends.triton.stepping import SteppingGenerator
from triton_san.ir.core import UNSIGNED_ATTRIBUTE, SourceFunction
from triton_san.patching import Patches

_NOTES_KEY = "triton_san"

patches = Patches()


@dataclass
class _Notes:
    """Shared by the code generators of one kernel and its helpers."""

    keeps_claims: bool
    arch: int
    functions: dict[SourceFunction, None] = field(default_factory=dict)
    numbers: set[float] = field(default_factory=set)


class _Semantic(DescriptorSemantic):
    numbers: set[float]

    def scalar_constant(self, value: Any, dtype: Any) -> Any:
        if isinstance(value, (int, float)) and math.isfinite(value):
            self.numbers.add(float(value))
        return super().scalar_constant(value, dtype)

    def _arithmetic(self, result: Any) -> Any:
        if result.dtype.is_int_unsigned() and result.dtype.int_bitwidth < 64:
            result.handle.set_attr(UNSIGNED_ATTRIBUTE, self.builder.get_unit_attr())
        return result

    def add(self, *args: Any, **kwargs: Any) -> Any:
        return self._arithmetic(super().add(*args, **kwargs))

    def sub(self, *args: Any, **kwargs: Any) -> Any:
        return self._arithmetic(super().sub(*args, **kwargs))

    def mul(self, *args: Any, **kwargs: Any) -> Any:
        return self._arithmetic(super().mul(*args, **kwargs))

    def shl(self, *args: Any, **kwargs: Any) -> Any:
        return self._arithmetic(super().shl(*args, **kwargs))

    def _float_extreme(self, name: str, descriptor: Any, value: Any, offsets: Any) -> Any:
        """Triton cannot turn these into accesses through pointers, so they travel as a marked addition."""
        self._descriptor_atomic_min_max_supported(descriptor.dtype)
        type = value.type.to_ir(self.builder)
        marked = self.builder.create_extern_elementwise("", "", EXTREME_PREFIX + name, [value.handle], type, False)
        return self.descriptor_atomic_add(descriptor, tl.tensor(marked, value.type), offsets)

    def descriptor_atomic_min(self, desc: Any, value: Any, offsets: Any) -> Any:
        if desc.dtype.is_floating():
            return self._float_extreme("min", desc, value, offsets)
        return super().descriptor_atomic_min(desc, value, offsets)

    def descriptor_atomic_max(self, desc: Any, value: Any, offsets: Any) -> Any:
        if desc.dtype.is_floating():
            return self._float_extreme("max", desc, value, offsets)
        return super().descriptor_atomic_max(desc, value, offsets)


class _ClaimKeepingSemantic(_Semantic):
    def _hint(self, name: str, value: Any, claims: list[int]) -> Any:
        # A print takes any operand, has its own location, and survives every pass.
        if value.dtype.is_int() or value.dtype.is_ptr():
            self.builder.create_print(HINT_PREFIX + json.dumps([name, claims]), False, [value.handle], [False])
        return value

    def multiple_of(self, x: Any, values: list[int]) -> Any:
        return self._hint("multiple_of", super().multiple_of(x, values), values)

    def max_contiguous(self, x: Any, values: list[int]) -> Any:
        return self._hint("max_contiguous", super().max_contiguous(x, values), values)

    def max_constancy(self, x: Any, values: list[int]) -> Any:
        return self._hint("max_constancy", super().max_constancy(x, values), values)

    def device_assert(self, cond: Any, msg: Any, mask: Any) -> Any:
        cond = self.cast(cond, tl.int1)
        if mask is not None:
            cond = self.or_(cond, self.not_(self.cast(self.to_tensor(mask), tl.int1)))
        return self.tensor(self.builder.create_assert(cond.handle, str(msg)), tl.void)


def _for_gluon(ours: type, gluons: type) -> type:
    return type(ours.__name__, (ours, gluons), {})


def _is_block_pointer(value: Any) -> bool:
    if isinstance(value, tl.tensor):
        return bool(value.type.is_ptr() and value.type.element_ty.is_block())
    return hasattr(type(value), "__triton_block_ptr__")  # Triton's tuples raise ValueError for an unknown name


class _Generator(SteppingGenerator):
    caller_context: Any
    semantic: Any
    specialized_at: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.notes: _Notes | None = kwargs["codegen_fns"].get(_NOTES_KEY)
        self.columns_count_from_zero = not hasattr(self, "begin_col")
        if self.notes:
            semantic = _ClaimKeepingSemantic if self.notes.keeps_claims else _Semantic
            self.semantic = (_for_gluon(semantic, type(self.semantic)) if self.is_gluon else semantic)(self.builder)
            self.semantic.arch, self.semantic.numbers = self.notes.arch, self.notes.numbers
        if self.notes and self.is_gluon and self.is_kernel:
            nvidia.load_dialects(self.context)

    def _indent(self) -> int:
        definition = re.search(r"^([ \t]*)def\s", "".join(self.jit_fn.raw_src), re.MULTILINE)
        return len(definition[1]) if definition else 0

    def visit(self, node: ast.AST | None) -> Any:
        if not (self.notes and self.columns_count_from_zero):
            return super().visit(node)
        location = self.builder.get_loc()
        result = super().visit(node)
        self.builder.set_loc(location)
        return result

    def visit_compound_statement(self, stmts: Any) -> None:
        if not (self.notes and isinstance(stmts, list) and lines.is_covered(self.jit_fn.__module__)):
            return super().visit_compound_statement(stmts)
        for run in lines.straight_runs(stmts):
            self._mark(lines.marker(self.file_name, self.begin_line + 1, run))
            super().visit_compound_statement(run)

    def _mark(self, marker: str) -> None:
        if isinstance(self.caller_context, lines.Mapped):
            self.caller_context.markers.append(marker)
        else:
            self.builder.create_print(marker, False, [], [])

    def _call_mapped(self, *call: Any) -> Any:
        outer, self.caller_context = self.caller_context, lines.Mapped()
        result = super().call_Function(*call)
        mapped, self.caller_context = self.caller_context, outer
        for marker in mapped.markers:
            self._mark(marker)
        return result

    def _call_partitions(self, *call: Any) -> Any:
        """Triton loses the line of a `warp_specialize` whenever it moves to the next partition."""
        self.specialized_at = self.builder.get_loc()
        result = super().call_Function(*call)
        self.specialized_at = None
        return result

    def call_JitFunction(self, *args: Any, **kwargs: Any) -> Any:
        if self.specialized_at:
            self.builder.set_loc(self.specialized_at)
        return super().call_JitFunction(*args, **kwargs)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        # In `a * b * c` both products start at `a`, so the outer one is placed where the inner one ends.
        if self.notes and isinstance(node.left, ast.BinOp) and node.left.end_lineno and node.left.end_col_offset:
            column = getattr(self, "begin_col", 0) + node.left.end_col_offset
            location = self.builder.create_loc(self.file_name, self.begin_line + node.left.end_lineno, column)
            name = self.name_loc_as_prefix
            self.builder.set_loc(self.builder.create_name_loc(name, location) if name else location)
        return super().visit_BinOp(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        super().visit_FunctionDef(node)
        if not self.notes:
            return
        self.notes.functions[
            SourceFunction(node.name, self.file_name, self.begin_line + 1, self._indent(), self.jit_fn.src)
        ] = None
        if getattr(self.semantic, "has_made_descriptor", False):
            self.module.set_attr(MAKES_ATTRIBUTE, self.builder.get_int32_attr(1))
        if self.is_kernel:
            functions = list(map(vars, self.notes.functions))
            facts = {"columns_count_from_zero": self.columns_count_from_zero, "numbers": sorted(self.notes.numbers)}
            text = json.dumps({"functions": functions, **facts})
            self.module.set_attr(FUNCTIONS_ATTRIBUTE, self.builder.get_string_attr(text))

    def call_Function(self, node: ast.expr, fn: Any, args: Any, kws: dict[str, Any]) -> Any:
        # Kernels everywhere count on a block pointer's padding being zero without asking, as it is.
        pointer = (args[0] if args else kws.get("pointer")) if self.notes and fn is tl.load else None
        pads = len(args) < 5 and kws.get("boundary_check", len(args) == 4) if _is_block_pointer(pointer) else False
        if pads and not kws.get("padding_option"):
            kws["padding_option"] = "zero"
        # Triton gives a body only to those of libdevice's portable names that it finds as globals or attributes.
        if self.notes and (bodies := self.builder.module_map.get(getattr(fn, "__module__", ""))):
            fn = getattr(bodies, fn.__name__)
        if self.notes and self.is_gluon and getattr(fn, "__name__", "") == "warp_specialize":
            return self._call_partitions(node, fn, args, kws)
        if self.notes and fn is tl.map_elementwise:
            return self._call_mapped(node, fn, args, kws)
        return super().call_Function(node, fn, args, kws)


@patches.replace("triton.compiler.code_generator:CodeGenerator", "keep signedness, hints, assertions and exact columns")
def _our_generator(stock: type) -> type:
    return _Generator


def generator_hooks(keeps_claims: bool, arch: int = 0) -> dict[str, Any]:
    """What a backend adds to its code generation functions to have its kernel read as above."""
    patches.apply()
    return {_NOTES_KEY: _Notes(keeps_claims, arch)}


@cache
def module_map() -> dict[str, ModuleType]:
    """Gives bodies to the functions of Triton's portable libdevice, which has only their names."""
    from triton.language.extra.cuda import libdevice as cuda
    from triton.language.extra.hip import libdevice as hip

    merged = ModuleType(cuda.__name__)
    vars(merged).update(vars(hip) | vars(cuda))
    return {"triton.language.extra.libdevice": merged}


def simplify(module: Any) -> Any:
    """Inlines, removes block pointers and descriptors, and drops what a GPU would not run either."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "triton-san")
    return module


def simplify_gluon(module: Any) -> Any:
    """Also resolves the layouts, and notes what follows from them."""
    manager = ir.pass_manager(module.context)
    passes.gluon.add_inliner(manager)
    passes.gluon.add_infer_coalesced_encodings(manager)
    passes.gluon.add_resolve_auto_encodings(manager)
    passes.gluon.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "triton-san")
    if target := re.search(r'ttg\.target = "cuda:(\d+)"', str(module)):
        layouts.place_buffers(module, int(target[1]))
    layouts.note_owners(module)
    return module


def print_generic(module: Any) -> str:
    """Spoils the module: one that fails verification is the only kind that prints in the generic form."""
    module.set_attr("generic", ir.builder(module.context).get_bool_attr(True))
    return str(module)
