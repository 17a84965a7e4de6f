"""Triton's IR as typed data. Every difference between Triton versions ends in this package."""
