"""Runs Triton's front end again on a compiled kernel's source, for the build that `trace` and a debugger follow."""

from typing import Any

from triton._C.libtriton import ir

from triton_san.compile.backend import CPUBackend
from triton_san.frontends.triton import generator
from triton_san.frontends.triton.normalize import read_kernel
from triton_san.frontends.triton.stepping import STEPS_KEY
from triton_san.ir.core import Kernel


def read_stepped(source: Any, metadata: Any) -> Kernel:
    backend, context = CPUBackend(metadata.target), ir.context()
    ir.load_dialects(context)
    options = backend.parse_options(metadata._asdict())
    hooks = backend.get_codegen_implementation(options) | {STEPS_KEY: True}
    module = source.make_ir(metadata.target, options, hooks, backend.get_module_map(), context)
    simplify = generator.simplify_gluon if source.fn.is_gluon() else generator.simplify
    return read_kernel(generator.print_generic(simplify(module)))
