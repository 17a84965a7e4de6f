"""Where the native parts are: our own, and those of the LLVM that they were built with."""

import os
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
    def advice(self) -> str:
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


@cache
def llvm() -> Llvm:
    version, prefix = os.fsdecode(native_file("llvm.txt").read_bytes()).splitlines()
    return Llvm(version, Path(prefix))
