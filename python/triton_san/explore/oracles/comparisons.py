"""Recognises where a test compares a result with what it expects."""

import re

_COMPARING = re.compile(r"assert|close|approx|^equal$", re.IGNORECASE)
_DIFFERING = ("eq", "sub", "mse_loss")  # a test's own helper compares through these


def is_comparison(name: str, or_a_step_of_one: bool = False) -> bool:
    """Whether a function of this name compares its arguments. It serves for source code and for calls into torch."""
    return bool(_COMPARING.search(name)) or (or_a_step_of_one and name.strip("_") in _DIFFERING)
