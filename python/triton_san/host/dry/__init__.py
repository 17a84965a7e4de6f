"""A dry run: large tensors take no memory, and kernels compute addresses only. See docs/dry-run.md."""

from triton_san.host.dry.session import dry_run
from triton_san.host.dry.usage import Usage

__all__ = ["Usage", "dry_run"]
