"""Runs a compiled kernel on its arguments, and hands what the runtime found to the checks."""
