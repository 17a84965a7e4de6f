"""Every choice that changes a kernel's code. The compiler reads no settings but these, and they key the cache."""

import os
from dataclasses import dataclass

from triton_san.abi import Level, Tool
from triton_san.compile import keys
from triton_san.process import runtime
from triton_san.report.suppressions import matches
from triton_san.settings import Settings
from triton_san.target import Target


@dataclass(frozen=True)
class CompileOptions:
    tool: Tool
    level: Level
    instrument_all: bool = False
    variables: bool = False
    kernel_names: tuple[str, ...] = ()
    excluded_kernel_names: tuple[str, ...] = ()
    enabled: tuple[str, ...] = ()

    @classmethod
    def of(cls, chosen: Settings) -> "CompileOptions":
        tritons_switch = os.environ.get("LLVM_EXTRACT_DI_LOCAL_VARIABLES", "0").lower()
        return cls(
            Tool(sum(Tool[name.upper()] for name in chosen.tools)),
            runtime.level(),
            chosen.instrument_all,
            chosen.debug or tritons_switch in ("1", "true", "on"),
            tuple(chosen.kernel_names),
            tuple(chosen.excluded_kernel_names),
            tuple(sorted(set(chosen.enabled))),
        )

    def key(self) -> str:
        return keys.digest(keys.toolchain_key(), self)

    def target(self, kernel: str, debug: bool = False, symbol: str = "") -> Target:
        """`symbol` is the name that the kernel's `repr` gives. A pattern may match either name."""
        names = [kernel, symbol or kernel]
        included = not self.kernel_names or any(matches(pattern, names) for pattern in self.kernel_names)
        excluded = any(matches(pattern, names) for pattern in self.excluded_kernel_names)
        tool = self.tool if included and not excluded else Tool.NONE
        return Target(
            tool,
            self.level,
            has_function=lambda function: runtime.find_function(function) is not None,
            debug=debug,
            instrument_all=self.instrument_all and tool != Tool.NONE,
            variables=self.variables,
            enabled=self.enabled,
        )
