"""The processes that lower kernels beside the program's own."""

import os
from itertools import count

import pytest

from triton_san.compile import workers


@pytest.fixture(autouse=True)
def many_compiles_before(monkeypatch):
    monkeypatch.setattr(workers, "_calls", count(100))


def test_only_a_compile_with_company_leaves_the_process():
    assert workers.call(os.getpid) == os.getpid()
    with workers.beside_others(True):
        assert workers.call(os.getppid) == os.getpid()
        assert workers.call(os.getpid) == workers.call(os.getpid) != os.getpid()


def test_an_error_is_raised_by_the_caller_itself():
    with workers.beside_others(True), pytest.raises(ValueError, match="invalid literal"):
        workers.call(int, "tile")


def test_a_worker_that_was_killed_is_replaced():
    with workers.beside_others(True):
        first = workers.call(os.getpid)
        os.kill(first, 9)
        assert workers.call(divmod, 7, 2) == (3, 1)
        assert workers.call(os.getpid) not in (first, os.getpid())
