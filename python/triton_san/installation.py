"""Where the native parts are: our own, and those of the LLVM that they were built with."""

import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

NATIVE = Path(os.environ.get("TRITON_SAN_NATIVE") or Path(__file__).parent / "native")


class InstallationError(RuntimeError):
    """Something that triton-san needs is missing. The message says how to get it."""


def native_file(name: str) -> Path:
    if not (NATIVE / name).exists():
        raise InstallationError(
            f"{NATIVE / name} is missing: run ./build.sh in the checkout, or install triton-san again"
        )
    return NATIVE / name


@dataclass(frozen=True)
class Llvm:
    version: str
    prefix: Path

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]

    @property
    def is_bundled(self) -> bool:
        """A self-contained wheel has the runtimes here, and the rest of LLVM inside triton-san-compile."""
        return self.prefix == NATIVE / "llvm"

    @property
    def advice(self) -> str:
        if self.is_bundled:
            return "It is part of triton-san's wheel: install that again"
        return (
            f"triton-san was built with LLVM {self.major} in {self.prefix}. On Debian or Ubuntu: "
            f"apt-get install llvm-{self.major} libclang-rt-{self.major}-dev. For another LLVM, build triton-san again"
        )

    def _find(self, what: str, *patterns: str) -> Path:
        for pattern in patterns:
            if found := sorted(self.prefix.glob(pattern)):
                return found[0]
        raise InstallationError(f"{what} is missing. {self.advice}")

    def sanitizer_runtime(self, tool: str) -> Path:
        folder = f"lib/clang/{self.major}/lib"
        patterns = f"{folder}/linux/libclang_rt.{tool}-x86_64.so", f"{folder}/x86_64*/libclang_rt.{tool}.so"
        return self._find(f"the {tool} runtime", *patterns)

    def program(self, name: str) -> Path:
        return self._find(name, f"bin/{name}", f"libexec/llvm/{name}")

    def symbolizer(self) -> list[str]:
        if self.is_bundled:
            return [str(native_file("triton-san-compile")), "symbolize"]
        return [str(self.program("llvm-symbolizer"))]

    def linker(self) -> str:
        if self.is_bundled:
            return str(native_file("triton-san-compile"))
        found = shutil.which("ld", path=os.pathsep.join([*os.get_exec_path(), os.defpath, str(self.prefix / "bin")]))
        if not found:
            raise InstallationError("the linker `ld` is missing: on Debian or Ubuntu, apt-get install binutils")
        return found


@cache
def llvm() -> Llvm:
    version, prefix = os.fsdecode(native_file("llvm.txt").read_bytes()).splitlines()
    return Llvm(version, NATIVE / prefix)
