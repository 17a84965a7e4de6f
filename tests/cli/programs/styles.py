"""Tests that write their size of 64 in many ways. Each passes, and leaves its tensor with a size of 65."""

import functools
import unittest
from dataclasses import dataclass

import pytest
import torch
from explorable import careless_copy, nothing_but

NEXT = {"min": 64, "max": 65}
pytestmark = nothing_but(n=NEXT, literal=NEXT, WIDTH=NEXT, config=NEXT, shape=NEXT)

WIDTH = 64
DOUBLE = 2 * WIDTH


@dataclass(frozen=True)
class Config:
    n: int = 64


def copy(*shape):
    careless_copy(torch.ones(shape, device="cuda"))


def test_literal():
    first, second = torch.ones(64, device="cuda"), torch.ones(64, device="cuda")
    careless_copy(first + second)


def test_local():
    n, repeats = 64, 3
    for _ in range(repeats):
        careless_copy(torch.ones(n, device="cuda") + torch.ones(64, device="cuda"))


def test_loop():
    for shape in [(0,), (64,)]:
        careless_copy(torch.ones(shape, device="cuda"))


def test_constant():
    careless_copy(torch.ones(DOUBLE, device="cuda")[:WIDTH] + torch.ones(WIDTH, device="cuda"))


def test_default(n=64):
    copy(n)


def test_dataclass():
    copy(Config().n)


@pytest.mark.parametrize("config", [Config()])
def test_dataclass_parameter(config):
    copy(config.n)


def expanded(function):
    """What `parameterized.expand` leaves of a function."""

    @functools.wraps(function)
    def method(self):
        return function(self, 64)

    del method.__wrapped__
    return type(method)(method.__code__, {}, closure=method.__closure__)


class TestUnit(unittest.TestCase):
    @expanded
    def test_expanded(self, n):
        copy(n)


class TestSetUp(unittest.TestCase):
    def setUp(self):
        self.n = 64

    def test_set_up(self):
        copy(self.n)
