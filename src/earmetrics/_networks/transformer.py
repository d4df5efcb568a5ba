"""The one transformer encoder behind AST, ATST-Frame, Whisper, wav2vec 2.0, HuBERT and TiTok.

Sequences lie end to end in one (tokens, width) matrix, so that clips of any lengths share the matrix products and
nothing is padded. Only those products run in the network's dtype; the residual stream stays float32.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.checkpoints import Checkpoint
from earmetrics._networks.kernels import attention, linear, pack_weight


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

    def attend(self, x: Tensor, lengths: Sequence[int], queries: Sequence[slice]) -> Tensor:
        qkv = self.qkv(x).unflatten(1, (3, self.heads, -1))
        results, start = [], 0
        for (length, wanted), alike in groupby(zip(lengths, queries, strict=True)):
            stop = start + length * len(list(alike))
            query, key, value = qkv[start:stop].unflatten(0, (-1, length)).unbind(2)
            results.append(attention(query[:, wanted], key, value).reshape(-1, x.shape[1]))
            start = stop
        return self.projection(results[0] if len(results) == 1 else torch.cat(results)).float()

    def transform(self, x: Tensor) -> Tensor:
        return self.contract(self.expand(x, gelu=True)).float()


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

    def run(self, sequences: Sequence[Tensor], keep: Sequence[slice], depth: int) -> Iterator[list[Tensor]]:
        """Yield the rows `keep` of each sequence after each of the first `depth` blocks."""
        lengths = [len(sequence) for sequence in sequences]
        everything = [slice(None)] * len(lengths)

        def kept(x: Tensor) -> list[Tensor]:
            return [sequence[rows] for sequence, rows in zip(x.split(lengths), keep, strict=True)]

        x = torch.cat(list(sequences)).float()
        for number, block in enumerate(self.blocks[:depth], 1):
            # Nothing attends to the last block's output, so it computes only the rows that are wanted.
            last = number == depth
            attended = block.attend(block.norm1(x) if self.pre_norm else x, lengths, keep if last else everything)
            if last:
                rows = kept(x)
                x, lengths, keep = torch.cat(rows), [len(sequence) for sequence in rows], everything
            if self.pre_norm:
                x = attended.add_(x)
                x = block.transform(block.norm2(x)).add_(x)
            else:
                x = block.norm1(attended.add_(x))
                x = block.norm2(block.transform(x).add_(x))
            yield kept(x)

    def last(self, batch: Tensor, keep: slice) -> Tensor:
        """The final block's output for a (batch, tokens, width) tensor."""
        (states,) = deque(self.run(batch.unbind(), [keep] * len(batch), self.depth), maxlen=1)
        return torch.stack(states)
