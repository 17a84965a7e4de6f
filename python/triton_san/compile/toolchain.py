"""Turns LLVM IR into a shared object, with triton-san-compile and a linker."""

from triton_san.abi import Level, Tool
from triton_san.compile.servers import Servers
from triton_san.installation import InstallationError, llvm, native_file
from triton_san.target import Target

_CPUS = {Level.BASELINE: "x86-64", Level.AVX2: "x86-64-v3", Level.AVX512: "x86-64-v4"}
# The lowering has already vectorised and fused, so little is left to do.
_OPTIMISE = "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)"
_INSTRUMENT = {
    Tool.ASAN: "triton-san-marks<address>,asan-recover",
    Tool.TSAN: "triton-san-marks<thread>,function(tsan)",
}

_compilers = Servers(lambda: [str(native_file("triton-san-compile")), f"--linker={llvm().linker()}"])


def warm_up() -> None:
    """Starts a compiler, which then loads LLVM while Triton's front end runs."""
    _compilers.warm_up()


def build(module: str, target: Target) -> bytes:
    passes = ["triton-san-scopes", "triton-san-variables,verify" if target.variables else _OPTIMISE]
    if target.instrument_all and target.tool:
        passes.append(_INSTRUMENT[target.tool])
    header = f"{_CPUS[target.level]} {0 if target.variables else 1} {','.join(passes)}"
    try:
        with _compilers.borrowed() as compiler:
            is_built, answer = compiler.ask(header, module.encode())
    except ConnectionError as error:
        raise InstallationError(f"triton-san-compile {error}, perhaps for want of LLVM. {llvm().advice}") from None
    if not is_built:
        raise RuntimeError(f"LLVM or the linker rejected a kernel:\n{answer.decode(errors='replace')}")
    return answer
