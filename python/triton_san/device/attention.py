"""CUDA's fused backends of attention: which inputs each takes, and their operators. The CPU's kernels do the work."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from triton_san import settings
from triton_san.device import kernels, replacements
from triton_san.device.residence import is_on_device, is_surely_on_device, place
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import CallStage, Function, Rule

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_HALVES = (torch.float16, torch.bfloat16)
_WIDEST_HEAD = 256
_FUSED_FROM = 80  # the first architecture with flash and cuDNN


def _fused_backends(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Iterator[SDPBackend]:
    """Yield the enabled backends that take a call, best first."""
    if {query.dim(), key.dim(), value.dim()} != {4} or not (query.numel() and key.numel()):
        return
    is_cast = torch.is_autocast_enabled("cuda") and query.dtype != torch.float64
    is_half, heads = is_cast or query.dtype in _HALVES, (query.size(-1), value.size(-1))
    is_recent = is_half and settings.current().arch >= _FUSED_FROM and max(heads) <= _WIDEST_HEAD
    is_aligned = not any(head % (8 if is_half else 4) for head in heads)
    is_square = not options.get("is_causal") or query.size(2) == key.size(2)
    if (
        cuda.flash_sdp_enabled()
        and is_recent
        and options.get("attn_mask") is None
        and is_square
        and len(set(heads)) == 1
    ):
        yield SDPBackend.FLASH_ATTENTION
    is_grouped = options.get("enable_gqa") and query.size(1) != key.size(1)
    if cuda.mem_efficient_sdp_enabled() and is_aligned and query.dtype != torch.float64 and not is_grouped:
        yield SDPBackend.EFFICIENT_ATTENTION
    if cuda.cudnn_sdp_enabled() and is_recent and is_aligned:
        yield SDPBackend.CUDNN_ATTENTION


def _with_heads_inside(result: Tensor) -> Tensor:
    return result.transpose(1, 2).contiguous().transpose(1, 2)


def _attend(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    named = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    query: Any = named.get("query")
    if type(query) not in (Tensor, torch.nn.Parameter) or query.is_nested or not is_on_device(query):
        return rule(function, args, kwargs)
    backends = list(_fused_backends(**named))
    if not (backends or cuda.math_sdp_enabled()) and is_surely_on_device(query):
        raise RuntimeError("No available kernel. Aborting execution.")
    if not backends and cuda.math_sdp_enabled():
        return rule(function, args, kwargs)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        if named.get("dropout_p"):
            with kernels.on_device(kernels.place_of_call(function, args, kwargs).device or 0):
                result = rule(function, args, kwargs)
        else:
            result = rule(function, args, kwargs)
    return _with_heads_inside(result) if backends == [SDPBackend.EFFICIENT_ATTENTION] else result


def _by_formula(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """Return the attention, and the logarithm of each row's sum of exponentials."""
    repeats = query.size(1) // key.size(1)
    key, value = (one.float().repeat_interleave(repeats, dim=1) for one in (key, value))
    scale, bias = options.get("scale"), options.get("attn_bias")
    scores = query.float() @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    scores = scores if bias is None else scores + bias
    if options.get("is_causal"):
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device="cpu").tril(options.get("diagonal", 0))
        scores = scores.masked_fill(~seen, -torch.inf)
    weights = functional.dropout(scores.softmax(-1).nan_to_num(), options.get("dropout_p", 0.0))
    return _with_heads_inside((weights @ value).to(query.dtype)), scores.logsumexp(-1).detach()


def _by_name(backend: str, rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Serve one backend's own operator. The results that only its backward pass needs are placeholders."""
    schema = getattr(torch.ops.aten, f"_scaled_dot_product_{backend}_attention").default._schema
    named = dict(zip((one.name for one in schema.arguments), args, strict=False)) | kwargs
    query, key = named["query"], named["key"]
    if replacements.are_in_force() or not is_on_device(query):
        return rule(function, args, kwargs)
    lengths = query.size(2), key.size(2)
    result, sums = _by_formula(**named, diagonal=lengths[1] - lengths[0] if backend == "flash" else 0)
    seed, offset = (torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))
    if backend == "efficient":
        padded = functional.pad(sums, (0, -lengths[0] % 32), value=torch.inf)
        return result, padded[..., : None if named["compute_log_sumexp"] else 0], *place((seed, offset), on_host=True)
    return (
        result,
        sums if backend == "flash" else sums[..., None],
        None,
        None,
        *lengths,
        seed,
        offset,
        query.new_empty(0),
    )


def install() -> None:
    calls.subscribe(CallStage.KERNELS, _attend, [functional.scaled_dot_product_attention])
    for backend in ("flash", "efficient", "cudnn"):
        packet = getattr(torch.ops.aten, name := f"_scaled_dot_product_{backend}_attention")
        calls.subscribe(CallStage.KERNELS, partial(_by_name, backend), [packet, packet.default, getattr(torch, name)])
