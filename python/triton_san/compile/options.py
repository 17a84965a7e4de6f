"""Every choice that changes a kernel's code. The compiler reads no settings but these, and they key the cache."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from triton_san.abi import Level, Tool
from triton_san.compile import keys
from triton_san.process import runtime
from triton_san.report.suppressions import matches
from triton_san.settings import Settings
from triton_san.target import Numerics, Target


@dataclass(frozen=True)
class CompileOptions:
    tool: Tool
    level: Level
    instrument_all: bool = False
    variables: bool = False
    kernel_names: tuple[str, ...] = ()
    excluded_kernel_names: tuple[str, ...] = ()
    enabled: tuple[str, ...] = ()
    arch: int = 0  # of the card that is stood in for, if any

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
            chosen.arch if chosen.cuda else 0,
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
            numerics=Numerics(self.arch),
        )

    def triton_target(self, kernel: str, symbol: str, metadata: Mapping[str, Any]) -> Target:
        """Return the target of a kernel that has Triton's launch options in `metadata`."""
        numerics = Numerics(self.arch, metadata["enable_fp_fusion"], warps=metadata["num_warps"])
        return replace(self.target(kernel, metadata["debug"], symbol), numerics=numerics)
