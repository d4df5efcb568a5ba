"""Matrix products and attention, through the fastest kernel that torch has for the device.

On x86, torch sends float32 products to MKL, which runs at half the speed of its own oneDNN kernels on AMD processors.
"""

from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics.heap import keep_heap

_SHORTEST_ONEDNN_ATTENTION = 320
_SCORES_AT_ONCE = 2**20


@cache
def _onednn_has(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _suits_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and _onednn_has(tensor.dtype)


def pack_weight(weight: Tensor) -> Tensor:
    """Lay a constant (out, in) matrix out for `linear`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024) if _suits_onednn(weight) else weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """`x @ weight.T + bias`, then the exact GELU on request."""
    differentiated = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    if _suits_onednn(x) and not differentiated:
        activation: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
        weight = weight if weight.is_mkldnn else weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, *activation)
    y = F.linear(x, weight, bias)
    return F.gelu(y) if gelu else y


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Unmasked attention on (batch, tokens, heads, size), with the scale already in `query`."""
    if not _suits_onednn(query) or key.shape[1] < _SHORTEST_ONEDNN_ATTENTION:
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2)
    keep_heap()
    # A slice of one head's scores fits the cache, so three fast kernels beat the fused one.
    result, slices = query.new_empty(query.shape), -(-query.shape[1] * key.shape[1] // _SCORES_AT_ONCE)
    for item, head in product(range(query.shape[0]), range(query.shape[2])):
        keys, values = key[item, :, head].contiguous(), value[item, :, head].T.contiguous()
        for rows, out in zip(query[item, :, head].chunk(slices), result[item, :, head].chunk(slices), strict=True):
            weights = linear(rows, keys)
            out.copy_(linear(torch.softmax(weights, -1, out=weights), values))
    return result
