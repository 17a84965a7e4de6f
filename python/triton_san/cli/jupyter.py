"""`triton-san jupyter`: registers a Jupyter kernel that runs under each tool."""

import json
import sys
import tempfile
from collections.abc import Iterable
from importlib import util
from pathlib import Path
from typing import Any

from triton_san.installation import InstallationError


def _specification(tool: str) -> dict[str, Any]:
    kernel = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    return {
        "argv": [sys.executable, "-m", "triton_san", tool, *kernel],
        "display_name": f"Python (triton-san {tool})",
        "language": "python",
        # Jupyter would signal triton-san as well as the kernel, which would then be interrupted twice.
        "interrupt_mode": "message",
    }


def register(tools: Iterable[str], prefix: Path | None) -> int:
    if not util.find_spec("ipykernel"):
        raise InstallationError(f"a Jupyter kernel needs ipykernel: install it for {sys.executable}")
    from jupyter_client.kernelspec import KernelSpecManager

    for tool in tools:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "kernel")).mkdir()  # its mode is copied, so it must not be private
            (source / "kernel.json").write_text(json.dumps(_specification(tool), indent=1))
            place = KernelSpecManager().install_kernel_spec(
                str(source), f"triton-san-{tool}", user=not prefix, prefix=prefix and str(prefix)
            )
        print(f"Registered the kernel triton-san-{tool} in {place}")
    return 0
