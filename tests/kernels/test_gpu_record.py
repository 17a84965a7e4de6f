"""Compares inline PTX, libdevice, casts and divisions with what a real GPU gave. See gpu_record.py."""

import re

import gpu_record
import numpy as np
import pytest
from lanewise import errors_in_ulps

pytestmark = pytest.mark.triton_san(ignore=["nan-origin", "float-overflow"])

OPERANDS, RECORDED = gpu_record.load()


def operands_of(expression):
    return [OPERANDS[name] for name in re.findall(r"(?<![.\w])\w+", expression) if name in OPERANDS]


def as_numbers(array, type):
    if type == "bf16x2":
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.view({"f16x2": np.float16, "tf32": np.float32}.get(type, array.dtype))


def differs(actual, expected, ulps=0):
    return errors_in_ulps(actual, expected) > ulps if actual.dtype.kind == "f" else actual != expected


@pytest.mark.only("tsan")  # either would do, and this run is the shorter
def test_inline_ptx():
    cases = gpu_record.ptx_cases()
    wrong = {}
    for name, result in gpu_record.run(cases, OPERANDS).items():
        type = "tf32" if "tf32" in name else cases[name][1]
        actual, expected = as_numbers(result, type), as_numbers(RECORDED[name], type)
        lanes = differs(actual, expected)
        if re.search("approx|full", name):  # the GPU's own errors, which near 0 or 1 may be absolute
            tolerance = {"bf16x2": 2**-7, "f16x2": 2**-10}.get(type, 2**-16)
            lanes = ~np.isclose(actual, expected, tolerance, 2e-7 * bool(re.search("sin|lg2", name)), equal_nan=True)
        if lanes.any():
            wrong[name] = np.flatnonzero(lanes)
    assert wrong == {}


@pytest.mark.only("tsan")  # either would do, and this run is the shorter
def test_libdevice():
    def is_subnormal(array):
        return (array.dtype == np.float32) & (array != 0) & (np.abs(array) < np.finfo(np.float32).tiny)

    cases = gpu_record.libdevice_cases()
    cases = {name: case for name, case in cases.items() if name in RECORDED}  # a later Triton may have more
    assert len(cases) > 300
    wrong = {}
    for name, actual in gpu_record.run(cases, OPERANDS).items():
        operands, expected = operands_of(cases[name][0]), RECORDED[name]
        is_exact = re.search("_r[nzdu]$", name)
        lanes = differs(actual, expected, ulps=0 if is_exact else 4)
        if re.search("fast_|_[jy][01n]f?$|powi|rcp64h|_hypot$", name):  # the GPU is rough, and more so far from 0
            lanes = ~np.isclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=True)
            lanes &= ~np.any([np.isfinite(operand) & (np.abs(operand) > 100) for operand in operands], axis=0)
        if re.search("_[jy]nf?$", name):  # the GPU's recurrence breaks down at 0
            lanes &= np.abs(operands[1]) > 1e-30
        # Triton builds libdevice so that it flushes fp32 subnormals to zero. We keep them.
        lanes &= ~np.any([is_subnormal(array) for array in (actual, *operands)], axis=0)
        if lanes.any():
            wrong[name] = np.flatnonzero(lanes)
    assert wrong == {}


@pytest.mark.only("asan")
def test_casts_out_of_range_and_divisions_by_zero(found):
    results = gpu_record.run(gpu_record.operator_cases(), OPERANDS)
    assert [name for name, actual in results.items() if differs(actual, RECORDED[name]).any()] == []
    assert {finding.kind for finding in found} == {"division-by-zero"}
