"""Findings as plain data: how they are kept, suppressed and shown. Nothing here imports torch or Triton."""
