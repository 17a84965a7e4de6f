"""--smallest-cases."""

import re

import pytest

SUITE = """
import pytest

@pytest.mark.parametrize("rows, width", [(8192, 4096), (2048, 50257), (4, 16), (5, 37)])
@pytest.mark.parametrize("dtype, atol", [("f32", 1e-5), ("bf16", 1e-2)])
@pytest.mark.parametrize("bias", [False, True])
def test_grid(rows, width, dtype, atol, bias): ...

@pytest.mark.parametrize("shape, causal", [((2, 8), False), ((4, 16), False), ((4096, 4096), True)])
def test_option_only_when_large(shape, causal): ...

@pytest.mark.parametrize("n", [pytest.param(8, marks=pytest.mark.skip), 4096, 65536])
def test_smallest_is_marked(n): ...

@pytest.mark.parametrize("n", [8, 65536])
def test_skips_itself(n):
    pytest.skip()

def test_plain(): ...
"""


@pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_few_small_cases_reach_every_option(san, folder, workers):
    (folder / "sized.py").write_text(SUITE)
    run = san("asan", "--smallest-cases", "python", "-m", "pytest", "-rp", "sized.py", *workers)
    passed = set(re.findall(r"^PASSED sized.py::test_(\S+)", run.out, re.M))
    assert passed == {
        "grid[False-f32-1e-05-4-16]",
        "grid[True-bf16-0.01-4-16]",
        "grid[False-f32-1e-05-5-37]",
        "option_only_when_large[shape0-False]",
        "option_only_when_large[shape2-True]",
        "smallest_is_marked[4096]",
        "plain",
    }
    assert run.report["unchecked"] == [
        "the cases that sized.py::test_skips_itself[8] stood for under --smallest-cases: it was skipped"
    ]
