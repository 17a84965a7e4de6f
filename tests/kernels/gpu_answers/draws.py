"""Probes of torch's random numbers on the device. Each returns some of what it drew, and the offset afterwards."""

from functools import partial

import torch
import torch.nn.functional as F

_MANY = 1_200_000  # more than four for each thread of an H100


def _empty(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device="cuda")


def _ramp(count, dtype=torch.float32):
    return (torch.arange(1, count + 1) / (count + 1)).to(dtype).cuda()


_FLOATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp64": torch.float64}
_DRAWS = {
    **{
        f"{name} {type}": partial(draw, dtype)
        for type, dtype in _FLOATS.items()
        for name, draw in {
            "rand": lambda dtype: torch.rand(1000, dtype=dtype, device="cuda"),
            "randn": lambda dtype: torch.randn(1000, dtype=dtype, device="cuda"),
            "uniform_": lambda dtype: _empty(1000, dtype=dtype).uniform_(-0.3, 2.1),
            "normal_": lambda dtype: _empty(1000, dtype=dtype).normal_(1.5, 0.02),
            "exponential_": lambda dtype: _empty(1000, dtype=dtype).exponential_(2),
            "bernoulli_": lambda dtype: _empty(1000, dtype=dtype).bernoulli_(0.3),
            "bernoulli": lambda dtype: torch.bernoulli(_ramp(1000, dtype)),
            **{
                f"dropout of {count}": lambda dtype, count=count: F.dropout(_ramp(count, dtype), 0.3)
                for count in (1001, 1002, 1004, 1024)
            },
        }.items()
    },
    "rand many": lambda: torch.rand(_MANY, device="cuda"),
    "randn many": lambda: torch.randn(_MANY, device="cuda"),
    "rand many fp64": lambda: torch.rand(_MANY, dtype=torch.float64, device="cuda"),
    "bernoulli many": lambda: torch.bernoulli(_ramp(_MANY)),
    "dropout many": lambda: F.dropout(_ramp(_MANY), 0.5),
    "dropout many odd": lambda: F.dropout(_ramp(_MANY + 1), 0.5),
    "dropout many fp16": lambda: F.dropout(_ramp(2 * _MANY, torch.float16), 0.5),
    "dropout transposed": lambda: F.dropout(_ramp(1024).view(16, 64).T, 0.5),
    "dropout strided": lambda: F.dropout(_ramp(1024).view(16, 64)[:, :32], 0.5),
    "dropout in place": lambda: F.dropout(_ramp(1024), 0.5, inplace=True),
    "dropout2d": lambda: F.dropout2d(_ramp(1024).view(4, 16, 4, 4), 0.5),
    "rand empty": lambda: torch.rand(0, device="cuda"),
    "randn_like transposed": lambda: torch.randn_like(_empty(16, 64).T),
    "uniform_ strided": lambda: _empty(16, 64)[:, ::2].uniform_(),
    "randn complex": lambda: torch.view_as_real(torch.randn(100, dtype=torch.complex64, device="cuda")),
    "normal of numbers": lambda: torch.normal(2.0, 3.0, (100,), device="cuda"),
    "normal of tensors": lambda: torch.normal(_ramp(100), _ramp(100)),
    "kaiming": lambda: torch.nn.Linear(32, 8, bias=False, device="cuda").weight.detach(),
    "log_normal_": lambda: _empty(100).log_normal_(0.5, 0.25),
    "geometric_": lambda: _empty(100).geometric_(0.2),
    "cauchy_": lambda: _empty(100).cauchy_(),
    "multinomial of one": lambda: torch.multinomial(_ramp(1024).view(32, 32), 1),
    "multinomial": lambda: torch.multinomial(_ramp(1024).view(8, 128), 8),
    **{
        f"randint {low} {high} {dtype}": partial(torch.randint, low, high, (1000,), dtype=dtype, device="cuda")
        for low, high, dtype in [
            (0, 100, torch.int64),
            (-128, 127, torch.int8),
            (0, 2, torch.bool),
            (-5, 5, torch.float16),
            (0, 2**28 - 1, torch.int32),
            (0, 2**28, torch.int32),
            (-(2**31), 2**31 - 1, torch.int32),
            (-(2**40), 2**62, torch.int64),
        ]
    },
    "randint_like": lambda: torch.randint_like(_empty(100), 3, 50),
    **{
        f"random_ {dtype}": lambda dtype=dtype: _empty(100, dtype=dtype).random_()
        for dtype in (torch.int64, torch.int32, torch.uint8, torch.float32)
    },
    **{f"randperm {count}": partial(torch.randperm, count, device="cuda") for count in (5, 100, 3000, 100_000)},
}


def _drawn(draw):
    torch.manual_seed(0x1234_5678_9ABC)
    torch.rand(1, device="cuda")
    drawn = draw().flatten()
    some = drawn[:: max(len(drawn) // 64, 1) | 1].cpu().double()
    return torch.cat([some, torch.tensor([float(torch.cuda.default_generators[0].get_offset())])])


PROBES = {f"draw {name}": partial(_drawn, draw) for name, draw in _DRAWS.items()}
