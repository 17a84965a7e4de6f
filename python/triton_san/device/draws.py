"""torch's random operators on the device, which give a seeded test the inputs that it has on the card.

The common distributions have the card's numbers. The others are drawn by the CPU's kernels, from a seed that follows
from the device generator's state. Neither kind moves the host's generator.
"""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, init

from triton_san.device import kernels, philox, streams
from triton_san.device.generators import DeviceGenerator, defaults, device_generator
from triton_san.device.operations import in_memory_order, is_dense
from triton_san.device.philox import Distribution
from triton_san.device.residence import is_on_device
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.hooks.effects import effects_of

# These call other random operators, or none.
_BUILT_ON_OTHERS = ("rand", "randn", "randint", "rand_like", "randn_like", "randint_like")
_FROM_THE_CPU = (
    *("poisson", "binomial", "_standard_gamma", "_sample_dirichlet", "rrelu_with_noise", "rrelu_with_noise_"),
)
_DROPOUTS = [f"{kind}dropout{end}" for kind in ("", "alpha_", "feature_", "feature_alpha_") for end in ("", "_")]
_OTHER_CALLERS = (*_DROPOUTS, "dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "rrelu", "rrelu_")
_INITIALISERS = (init.uniform_, init.normal_, init.kaiming_uniform_)  # the others reach the mode by their parts
_WIDE_RANGE = 2**28  # from here on an integer is made of two words

_operators: list[str] = [*_BUILT_ON_OTHERS]

Compute = Callable[..., Any]


def _by_the_cpu(source: DeviceGenerator, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    seed = int.from_bytes(hashlib.blake2b(repr(source.advance(1)).encode(), digest_size=8).digest(), "little")
    named = effects_of(operator).name_arguments(args, kwargs)
    return operator(**named | {"generator": torch._C.Generator().manual_seed(seed)})


def _draws(*names: str) -> Callable[[Compute], Compute]:
    """Declare `compute(generator, **arguments)`. If that returns NotImplemented, the CPU's kernel draws."""

    def declare(compute: Compute) -> Compute:
        def run(operator: Any, *args: Any, **kwargs: Any) -> Any:
            named = effects_of(operator).name_arguments(args, kwargs)
            if not (source := device_generator(named.pop("generator", None), kernels.current.device)):
                return NotImplemented  # the call's side was only guessed
            result = compute(source, operator, **named)
            if result is NotImplemented and "generator" not in effects_of(operator).parameters:
                return NotImplemented
            return _by_the_cpu(source, operator, args, kwargs) if result is NotImplemented else result

        _operators.extend(names)
        kernels.kernel(*names)(run)
        return compute

    return declare


def _fill(tensor: Tensor, make: Callable[[int], Tensor]) -> Tensor:
    """Write `make(count)` to a tensor's elements, in the order of their addresses."""
    if tensor.numel():
        ordered = in_memory_order(tensor)
        ordered.copy_(make(tensor.numel()).view(ordered.shape))
    return tensor


def _check(operator: Any, tensor: Tensor, *parameters: Any) -> None:
    """Have the CPU's kernel refuse a wrong type or parameter, in torch's own words."""
    operator(tensor.new_empty(min(tensor.numel(), 1)), *parameters, generator=torch._C.Generator())


def _reals(
    source: DeviceGenerator, dtype: torch.dtype, draw: Distribution, scale: float, shift: float, count: int
) -> Tensor:
    if dtype == torch.float64:
        return philox.doubles(source, count, draw) * scale + shift
    return philox.singles(source, count, draw, scale, shift)


@_draws("uniform_")
def _uniform(source: DeviceGenerator, operator: Any, self: Tensor, **bounds: float) -> Tensor:
    _check(operator, self, *(given := (bounds.get("from", 0.0), bounds.get("to", 1.0))))
    real = torch.view_as_real(self) if self.is_complex() else self
    low, high = torch.tensor(given, dtype=real.dtype, device="cpu")

    def make(count: int) -> Tensor:
        numbers = _reals(source, real.dtype, Distribution.UNIFORM, float(high - low), float(low), count).to(real.dtype)
        return numbers.masked_fill_(numbers == high, low) if numbers.max() == high else numbers

    _fill(real, make)
    return self


@_draws("normal_")
def _normal_in_place(source: DeviceGenerator, operator: Any, self: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    _check(operator, self, mean, std)
    real, std = (torch.view_as_real(self), std / math.sqrt(2)) if self.is_complex() else (self, std)
    _fill(real, partial(_reals, source, real.dtype, Distribution.NORMAL, std, mean))
    return self


@_draws("normal")
def _normal(source: DeviceGenerator, operator: Any, **named: Any) -> Tensor:
    result = operator(**named, generator=torch._C.Generator())  # for its checks, its shape and its type
    mean, std = named["mean"], named.get("std", 1.0)
    fill = partial(_normal_in_place, source, torch.ops.aten.normal_.default, result)
    if isinstance(std, Tensor):
        return fill().mul_(std).add_(mean)
    return fill(0.0, std).add_(mean) if isinstance(mean, Tensor) else fill(mean, std)


def _exponential(uniform: Tensor, lambd: float = 1.0) -> Tensor:
    return uniform.log().clamp_(max=-torch.finfo(uniform.dtype).eps / 2) * (-1 / lambd)


def _cauchy(uniform: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    margin = torch.finfo(uniform.dtype).eps
    return median + sigma * (math.pi * (uniform.clamp(margin, 1 - margin) - 0.5)).tan()


_TRANSFORMS: dict[str, tuple[Distribution, Callable[..., Tensor]]] = {
    "exponential_": (Distribution.UNIFORM, _exponential),
    "cauchy_": (Distribution.UNIFORM, _cauchy),
    "geometric_": (Distribution.UNIFORM, lambda uniform, p: (uniform.log() / math.log1p(-p)).ceil()),
    "log_normal_": (Distribution.NORMAL, lambda normal, mean=1.0, std=2.0: (normal * std + mean).exp()),
}


@_draws(*_TRANSFORMS)
def _transformed(source: DeviceGenerator, operator: Any, self: Tensor, **parameters: float) -> Tensor:
    _check(operator, self, *parameters.values())
    draw, transform = _TRANSFORMS[effects_of(operator).name]
    return _fill(self, lambda count: transform(_reals(source, self.dtype, draw, 1, 0, count), **parameters))


def _integers(source: DeviceGenerator, low: int, span: int, is_wide: bool, count: int) -> Tensor:
    if not is_wide:
        return philox.unsigned(philox.singles(source, count, Distribution.WORDS)).remainder_(span).add_(low)
    words = philox.long_words(source, count)
    if span < 2**64:
        words = torch.from_numpy((words.numpy().view("u8") % span).view("i8")) + low
    return words


def _largest_whole(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps)
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


@_draws("random_")
def _random(source: DeviceGenerator, operator: Any, self: Tensor, **bounds: Any) -> Tensor:
    _check(operator, self, *bounds.values())
    low, high = bounds.get("from", 0), bounds.get("to")
    span = (_largest_whole(self.dtype) + 1 if high is None else high) - low
    is_wide = span >= _WIDE_RANGE if bounds else self.element_size() == 8
    return _fill(self, partial(_integers, source, low, span, is_wide))


@_draws("bernoulli_", "bernoulli")
def _bernoulli(source: DeviceGenerator, operator: Any, self: Tensor, p: Any = None, out: Any = None) -> Tensor:
    if effects_of(operator).name == "bernoulli":
        fresh = (
            torch.empty_like(self, memory_format=torch.contiguous_format) if out is None else out.resize_(self.shape)
        )
        self, p = fresh, self if p is None else p
    if not isinstance(p, Tensor):
        _check(torch.ops.aten.bernoulli_.float, self, p := 0.5 if p is None else p)
        return _fill(self, lambda count: _reals(source, self.dtype, Distribution.UNIFORM, 1, 0, count) < p)
    if not (p.is_floating_point() and ((p >= 0) & (p <= 1)).all()):
        return NotImplemented
    state, count = source.advance(10), self.numel()
    uniform = philox.in_runs(
        state, count, philox.BLOCK * max(-(-count // (philox.BLOCK * philox.WORDS)), 1), philox.WORDS
    )
    return self.copy_(uniform.view(self.shape) <= p)


def _run_of(tensor: Tensor) -> int:
    """Return how many neighbouring elements each thread of the dropout kernel takes at a time."""
    if not is_dense(tensor):
        return 1
    run = 16 // tensor.element_size()
    while run > 1 and (tensor.numel() % run or tensor.storage_offset() % run):
        run //= 2
    return run


@_draws("native_dropout")
def _dropout(source: DeviceGenerator, operator: Any, input: Tensor, p: float, train: bool | None) -> Any:
    if train is False or not 0 <= p < 1 or not input.numel() or not input.is_floating_point():
        return NotImplemented
    count, threads, run = input.numel(), philox.threads_for(input.numel()), _run_of(input)
    state = source.advance(philox.WORDS * -(-count // (philox.WORDS * threads)))
    kept = _fill(
        torch.empty_like(input, dtype=torch.bool), lambda _: philox.in_runs(state, count, threads, run) < 1 - p
    )
    wide = torch.promote_types(input.dtype, torch.float32)
    return (input * kept).mul_(1 / torch.tensor(1 - p, dtype=wide, device="cpu").item()), kept


def _shuffle_ties(order: Tensor, keys: Tensor, state: tuple[int, int]) -> None:
    """Each run of equal keys is shuffled by the thread of its first."""
    counts = keys.unique_consecutive(return_counts=True)[1]
    starts, sizes = (counts.cumsum(0) - counts)[counts > 1].tolist(), counts[counts > 1].tolist()
    if not starts:
        return
    threads = (starts[-1] // philox.BLOCK + 1) * philox.BLOCK
    words = philox.generate(state, max(sizes) * threads, threads, Distribution.WORDS).view(-1, threads)
    places = order.numpy()
    for start, size in zip(starts, sizes, strict=True):
        for last, word in zip(range(size - 1, 0, -1), philox.unsigned(words[:, start]).tolist(), strict=False):
            pair = [start + last, start + word % (last + 1)]
            places[pair] = places[pair[::-1]]


@_draws("randperm")
def _permutation(source: DeviceGenerator, operator: Any, n: int, **options: Any) -> Tensor:
    """Sort by random keys, with enough bits that nine permutations in ten have no tie."""
    if "generator" not in effects_of(operator).parameters:
        return kernels.decompose(operator, n, **options)
    result = operator(n, **options, generator=torch._C.Generator())
    if not n:
        return result
    bits = min(math.ceil(math.log2(n - (6 * n * n + 1) / (12 * math.log(0.9)))), 63)
    width = 32 if bits <= 32 else 64
    keys, order = (_integers(source, -(1 << width - 1), (1 << width) - 1, True, n) & (1 << bits) - 1).sort(stable=True)
    _shuffle_ties(order, keys, source.advance(n))
    return result.copy_(order)


@_draws("multinomial")
def _multinomial(source: DeviceGenerator, operator: Any, self: Tensor, num_samples: int, **options: Any) -> Any:
    if options.get("replacement") and num_samples > 1:
        return NotImplemented
    return kernels.decompose(operator, self, num_samples, **options, generator=source)


_draws(*_FROM_THE_CPU)(lambda *args, **kwargs: NotImplemented)
kernels.kernel(*_BUILT_ON_OTHERS)(kernels.decompose)


def _check_generator(given: Any, side: str) -> None:
    if given is not None and given.device.type != side:
        raise RuntimeError(f"Expected a '{side}' device type for generator but found '{given.device.type}'")


def _draw_on_its_side(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    where, given = kernels.place_of_call(function, args, kwargs), kwargs.get("generator")
    if not where.is_guess:
        _check_generator(given, "cpu" if where.device is None else "cuda")
    if where.device is None and not isinstance(given, DeviceGenerator):
        return rule(function, args, kwargs)
    capture = streams.queue_of(where.device or 0).capture
    if capture and isinstance(given, DeviceGenerator):
        shared = [generator.philox for generator in (*defaults, *capture.generators)]
        if given.philox not in shared:
            raise RuntimeError("Attempt to increase offset for a CUDA generator not in capture mode.")
    with kernels.on_device(where.device or 0):
        return rule(function, args, kwargs)


def _fuse_dropout(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """On a device torch calls one operator, whose mask differs from that of the CPU's steps."""
    named = dict(zip(("input", "p", "train", "inplace"), args, strict=False)) | kwargs
    tensor, p, trains = named["input"], named.get("p", 0.5), named.get("train", named.get("training", True))
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_nested and not named.get("inplace")
    if is_plain and trains and 0 < p < 1 and tensor.numel() and is_on_device(tensor):
        return rule(torch.native_dropout, (tensor, p, True), {})[0]
    return rule(function, args, kwargs)


def install() -> None:
    packets = [getattr(torch.ops.aten, name) for name in _operators]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    functions = [*kernels.functions_named(*_operators, *_OTHER_CALLERS), *_INITIALISERS, *packets, *overloads]
    calls.subscribe(CallStage.KERNELS, _draw_on_its_side, functions)
    calls.subscribe(CallStage.KERNELS, _fuse_dropout, [functional.dropout, torch.dropout])
