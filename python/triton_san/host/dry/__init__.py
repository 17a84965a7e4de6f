"""A dry run: large tensors take no memory, and kernels compute addresses only. See docs/dry-run.md."""

from triton_san.host.dry.session import dry_run
from triton_san.host.dry.usage import MemoryUsage

__all__ = ["MemoryUsage", "dry_run"]
