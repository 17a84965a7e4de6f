"""Turns LLVM IR into a shared object, with triton-san-compile and a linker."""

import atexit
import os
import subprocess

from triton_san.abi import Level, Tool
from triton_san.installation import InstallationError, llvm, native_file
from triton_san.target import Target

_CPUS = {Level.BASELINE: "x86-64", Level.AVX2: "x86-64-v3", Level.AVX512: "x86-64-v4"}
# The lowering has already vectorised and fused, so little is left to do.
_OPTIMISE = "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)"
_INSTRUMENT = {
    Tool.ASAN: "triton-san-marks<address>,asan-recover",
    Tool.TSAN: "triton-san-marks<thread>,function(tsan)",
}


def clean_environment() -> dict[str, str]:
    """For our own tools, which a preloaded sanitizer would only slow down."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


class _Compiler:
    def __init__(self) -> None:
        command = [str(native_file("triton-san-compile")), f"--linker={llvm().linker()}"]
        # In a session of its own it outlives a Ctrl-C that the program survives. It ends with its input.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=clean_environment(),
            start_new_session=True,
        )

    def compile(self, header: str, module: bytes) -> bytes:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        data = memoryview(f"{header} {len(module)}\n".encode() + module)
        try:
            while data:
                data = data[requests.write(data) :]
            status, size = answers.readline().split()
        except (BrokenPipeError, ValueError):
            raise InstallationError(
                f"triton-san-compile ended with status {self.process.wait()}, perhaps for want of LLVM. {llvm().advice}"
            ) from None
        answer = b""
        while len(answer) < int(size) and (part := answers.read(int(size) - len(answer))):
            answer += part
        if status != b"ok" or len(answer) < int(size):
            raise RuntimeError(f"LLVM or the linker rejected a kernel:\n{answer.decode(errors='replace')}")
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


_idle: list[_Compiler] = []  # one for each thread that has compiled at the same time as another
_inherited: list[_Compiler] = []


def _leave_to_parent() -> None:
    _inherited.extend(_idle)
    _idle.clear()


def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


os.register_at_fork(after_in_child=_leave_to_parent)
atexit.register(_close_idle)


def warm_up() -> None:
    """Starts a compiler, which then loads LLVM while Triton's front end runs."""
    if not _idle:
        _idle.append(_Compiler())


def build(module: str, target: Target) -> bytes:
    passes = ["triton-san-scopes", "triton-san-variables,verify" if target.variables else _OPTIMISE]
    if target.instrument_all and target.tool:
        passes.append(_INSTRUMENT[target.tool])
    try:
        compiler = _idle.pop()
    except IndexError:
        compiler = _Compiler()
    if compiler.process.poll() is not None:
        compiler = _Compiler()
    try:
        code = compiler.compile(
            f"{_CPUS[target.level]} {0 if target.variables else 1} {','.join(passes)}", module.encode()
        )
    except BaseException:
        compiler.close()  # it may be in the middle of an answer
        raise
    _idle.append(compiler)
    return code
