"""Matrix products, power spectra and attention, through the fastest kernel that torch has for the device.

On x86, torch sends float32 products to MKL. On AMD processors with AVX-512, its own oneDNN kernels are twice as fast.
With AVX2 alone, and on Intel's, they are no faster, and are not used.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._utils.ragged import is_real

_SHORTEST_ONEDNN_ATTENTION = 320
_SCORE_BYTES_AT_ONCE = 5 * 2**20
_SAFE_TOTAL = 2.0**90  # Within this factor of 1, a row's weights have neither overflowed nor lost digits that count.


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    activation: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
    weight = weight if weight.is_mkldnn or weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, *activation)


def _onednn_pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)


def _onednn_wins() -> bool:
    is_amd = torch.cpu.get_capabilities().get("sse4a", False)  # Intel never adopted this extension.
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _onednn_has(dtype: torch.dtype) -> bool:
    """These operators are private, so any release of torch may change them. They must first get a product right."""
    if dtype not in (torch.float32, torch.bfloat16) or not _onednn_wins():
        return False
    x = torch.linspace(-1, 1, 32, dtype=dtype, device="cpu").view(4, 8)
    weight, bias = x.flip(0), x[:, 0].contiguous()
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        layouts = weight, weight.T.contiguous().T, _onednn_pack(weight)
        found = torch.stack([_onednn_linear(x, layout, bias, gelu) for layout in layouts for gelu in (False, True)])
        plain = F.linear(x, weight, bias)
        tolerance = 8 * torch.finfo(dtype).eps
        return torch.allclose(found, torch.stack([plain, F.gelu(plain)] * len(layouts)), tolerance, tolerance)
    except AttributeError, RuntimeError, TypeError:
        return False


def _suits_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and _onednn_has(tensor.dtype)


def pack_weight(weight: Tensor) -> Tensor:
    """Lay a constant (out, in) matrix out for `linear`."""
    return _onednn_pack(weight) if _suits_onednn(weight) and not weight.requires_grad else weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """`x @ weight.T + bias`, then the exact GELU on request."""
    if _suits_onednn(x) and not _needs_gradient(x, weight):
        return _onednn_linear(x, weight, bias, gelu)
    y = _PackedLinear.apply(x, weight, bias) if weight.is_mkldnn else F.linear(x, weight, bias)
    if not gelu:
        return y
    return F.gelu(y) if y.requires_grad else torch.ops.aten.gelu_(y)


def _needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


class _PackedLinear(torch.autograd.Function):
    """The gradient of the input of a packed weight, which autograd does not know."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _onednn_linear(x, weight, bias, False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, ctx.weight.to_dense().T), None, None


def power_of(spectrum: Tensor) -> Tensor:
    """The squared magnitude of complex numbers, without the slow root of `abs`. It writes to them."""
    real, imaginary = torch.view_as_real(spectrum).square_().unbind(-1)
    return real + imaginary


def attention(query: Tensor, key: Tensor, value: Tensor, lengths: Sequence[int]) -> Tensor:
    """Attention on (batch, tokens, heads, size) to each item's first keys, in proportion to `2 ** (query . key)`."""
    if _suits_onednn(query) and not _needs_gradient(query) and key.shape[1] >= _SHORTEST_ONEDNN_ATTENTION:
        sums, totals = _weighted_sums(query, key, value, lengths)
        if totals.min() > 1 / _SAFE_TOTAL and totals.max() < _SAFE_TOTAL:
            return sums.div_(totals)
    mask = None if min(lengths) == key.shape[1] else is_real(lengths, key.shape[1], key.device)[:, None, None]
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, mask, scale=math.log(2)).transpose(1, 2)


def _weighted_sums(query: Tensor, key: Tensor, value: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Attention's numerators and denominators.

    A slice of one head's scores fits the cache, so separate fast kernels beat the fused one. Softmax would also find
    each row's maximum and rescale the row, which doubles its time and matters only for extreme scores.
    """
    sums, totals = query.new_empty(query.shape), query.new_empty(*query.shape[:3], 1)
    slices = math.ceil(query.shape[1] * key.shape[1] * query.itemsize / _SCORE_BYTES_AT_ONCE)
    # Two heads at once share the threads better, but torch gives a batch of float32 products to MKL.
    step = 2 if query.dtype == torch.bfloat16 else 1
    for item, first in product(range(query.shape[0]), range(0, query.shape[2], step)):
        heads = [x[item, :, first : first + step].transpose(0, 1) for x in (key, value, query, sums, totals)]
        keys, values = (x[:, : lengths[item]].contiguous() for x in heads[:2])
        for rows, row_sums, row_totals in zip(*(x.chunk(slices, 1) for x in heads[2:]), strict=True):
            weights = _products(rows.contiguous(), keys).exp2_()
            row_totals.copy_(weights.sum(2, keepdim=True))
            row_sums.copy_(_products(weights, values.mT))
            del weights  # The next slice then gets the same memory, which is in the cache.
    return sums, totals


def _products(x: Tensor, weights: Tensor) -> Tensor:
    """`linear` for each of a batch."""
    return linear(x[0], weights[0])[None] if len(x) == 1 else x @ weights.mT
