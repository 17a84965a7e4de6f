"""A number or a flag for each box: an array, or a plain scalar if all boxes agree, which is many times quicker.

Numbers are doubles, so that no bound can overflow. They are exact integers up to `EXACT`.
"""

import math
from typing import Any

import numpy

Numbers = Any
Flags = Any

EXACT = 2.0**50
WIDEST = 2.0**63


def some(flags: Flags) -> bool:
    return bool(flags.any() if type(flags) is numpy.ndarray else flags)


def every(flags: Flags) -> bool:
    return bool(flags.all() if type(flags) is numpy.ndarray else flags)


def negate(flags: Flags) -> Flags:
    return flags ^ True


def where(flags: Flags, yes: Numbers, no: Numbers) -> Numbers:
    return numpy.where(flags, yes, no) if type(flags) is numpy.ndarray else yes if flags else no


def least(a: Numbers, b: Numbers) -> Numbers:
    return numpy.minimum(a, b) if type(a) is numpy.ndarray or type(b) is numpy.ndarray else min(a, b)


def most(a: Numbers, b: Numbers) -> Numbers:
    return numpy.maximum(a, b) if type(a) is numpy.ndarray or type(b) is numpy.ndarray else max(a, b)


def floor(numbers: Numbers) -> Numbers:
    return numpy.floor(numbers) if type(numbers) is numpy.ndarray else float(math.floor(numbers))


def quotient(a: Numbers, b: Numbers) -> Numbers:
    """Rounded towards zero, for a positive `b`."""
    return where(a < 0, -(-a // b), a // b)
