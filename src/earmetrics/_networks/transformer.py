"""The one transformer encoder behind AST, ATST-Frame, Whisper, wav2vec 2.0, HuBERT and TiTok.

Sequences lie end to end in one (tokens, width) matrix, so that clips of any lengths share the matrix products, and
only attention sees padding. Only those products run in the network's dtype; the residual stream stays float32.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.checkpoints import Checkpoint
from earmetrics._networks.kernels import attention, linear, pack_weight
from earmetrics._utils.ragged import padded, spans, unpadded


class Linear:
    """A constant linear layer. Further axes of the weight are flattened, which suits convolutions on patches."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self.weight = pack_weight(weight.flatten(1).to(dtype))
        self.bias = None if bias is None else bias.to(dtype)

    def __call__(self, x: Tensor, *, gelu: bool = False) -> Tensor:
        return linear(x.to(self.dtype), self.weight, self.bias, gelu=gelu)


class LayerNorm:
    def __init__(self, checkpoint: Checkpoint, name: str, eps: float) -> None:
        (self.weight, self.bias), self.eps = checkpoint.affine(name), eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x.float(), self.weight.shape, self.weight, self.bias, self.eps)


class BlockNames(NamedTuple):
    """What a checkpoint calls the parts of a block. `qkv` is one fused matrix, or three."""

    norm1: str = "norm1"
    qkv: tuple[str, ...] = ("attn.qkv",)
    projection: str = "attn.proj"
    norm2: str = "norm2"
    expand: str = "mlp.fc1"
    contract: str = "mlp.fc2"


class _Block:
    def __init__(
        self, checkpoint: Checkpoint, prefix: str, names: BlockNames, heads: int, eps: float, dtype: torch.dtype
    ) -> None:
        self.heads = heads
        self.norm1, self.norm2 = (LayerNorm(checkpoint, prefix + name, eps) for name in (names.norm1, names.norm2))
        self.projection, self.expand, self.contract = (
            Linear(*checkpoint.affine(prefix + name), dtype)
            for name in (names.projection, names.expand, names.contract)
        )
        parts = [checkpoint.affine(prefix + name) for name in names.qkv]
        weight = torch.cat([w for w, _ in parts])
        bias = torch.cat([w.new_zeros(len(w)) if b is None else b for w, b in parts])
        width = weight.shape[1]
        for tensor in (weight, bias):
            tensor[:width] *= (width // heads) ** -0.5 / math.log(2)  # `attention` takes powers of two.
        self.qkv = Linear(weight, bias, dtype)

    def attend(self, x: Tensor, lengths: Sequence[int], queries: Sequence[slice] | None) -> Tensor:
        """Attention's output for each sequence's rows `queries`, or for all."""
        qkv = self.qkv(x).unflatten(1, (3, self.heads, -1))
        is_even = min(lengths) == max(lengths)
        query, key, value = (qkv.unflatten(0, (len(lengths), -1)) if is_even else padded(qkv.split(lengths))).unbind(2)
        counts = lengths
        if queries:
            rows = spans(qkv[:, 0], lengths, queries)
            query, counts = padded(rows), [sequence.shape[0] for sequence in rows]
        return self.projection(_packed(attention(query, key, value, lengths).flatten(2), counts)).float()

    def transform(self, x: Tensor) -> Tensor:
        return self.contract(self.expand(x, gelu=True)).float()


def _packed(batch: Tensor, lengths: Sequence[int]) -> Tensor:
    return batch.flatten(0, 1) if min(lengths) == batch.shape[1] else torch.cat(list(unpadded(batch, lengths)))


class Transformer:
    """A stack of blocks with unmasked attention and exact GELU, read from `checkpoint[f"{prefix}.{number}..."]`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        prefix: str,
        names: BlockNames,
        *,
        heads: int,
        eps: float,
        dtype: torch.dtype,
        pre_norm: bool = True,
    ) -> None:
        self.depth, self.pre_norm = checkpoint.count(prefix), pre_norm
        self.blocks = [_Block(checkpoint, f"{prefix}.{k}.", names, heads, eps, dtype) for k in range(self.depth)]
        self.values_per_token = len(checkpoint[f"{prefix}.0.{names.expand}.weight"])

    def run(
        self, batch: Tensor, lengths: Sequence[int], keep: Sequence[slice], depth: int
    ) -> Iterator[Sequence[Tensor]]:
        """Yield the rows `keep` of each sequence of a padded batch, after each of the first `depth` blocks."""
        x = _packed(batch, lengths).float()
        for number, block in enumerate(self.blocks[:depth], 1):
            # Nothing attends to the last block's output, so it computes only the rows that are wanted.
            last = number == depth
            attended = block.attend(block.norm1(x) if self.pre_norm else x, lengths, keep if last else None)
            if last:
                rows = spans(x, lengths, keep)
                x, lengths, keep = torch.cat(list(rows)), [row.shape[0] for row in rows], [slice(None)] * len(rows)
            if self.pre_norm:
                x = attended.add_(x)
                x = block.transform(block.norm2(x)).add_(x)
            else:
                x = block.norm1(attended.add_(x))
                x = block.norm2(block.transform(x).add_(x))
            yield spans(x, lengths, keep)

    def last(self, batch: Tensor, keep: slice) -> Tensor:
        """The final block's output for a (batch, tokens, width) tensor."""
        count, length, _ = batch.shape
        (states,) = deque(self.run(batch, [length] * count, [keep] * count, self.depth), maxlen=1)
        return padded(states)
