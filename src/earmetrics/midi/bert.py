"""The paper's encoder: BERT with relative key-query positions, over CP or Measure steps.

transformers 5 accepts that kind of position and ignores it, so the encoder is written out here.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from earmetrics.checks import check_choice, check_integer
from earmetrics.midi.encodings import real_notes
from earmetrics.midi.vocabulary import VOCABULARY

_EPS = 1e-12
_CPU_SCORES = 2**19
_BANDS = 4


class BertSize(NamedTuple):
    """The defaults are the paper's."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    feed_forward: int = 3072
    embedding: int = 256
    window: int = 512
    dropout: float = 0.1


SIZES = {
    "paper": BertSize(),
    "small": BertSize(width=96, layers=2, heads=2, feed_forward=384, embedding=32, dropout=0.0),
}


class RelativeAttention(nn.Module):
    """Scores are `(q_i . k_j + q_i . r + k_j . r) / sqrt(size)`, with `r` the embedding of `i - j` (Huang et al.)."""

    def __init__(self, size: BertSize) -> None:
        super().__init__()
        self.heads, self.window, self.dropout = size.heads, size.window, size.dropout
        self.qkv, self.output = nn.Linear(size.width, 3 * size.width), nn.Linear(size.width, size.width)
        self.distances = nn.Embedding(2 * size.window - 1, size.width // size.heads)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        steps, qkv = x.shape[1], self.qkv(x).unflatten(2, (3, self.heads, -1))
        table = self.distances.weight[self.window - steps : self.window + steps - 1] * qkv.shape[-1] ** -0.5
        if not x.is_cpu or torch.compiler.is_compiling():
            return self.output(self._attend(qkv, real, table))
        # On a CPU, scores that fit the cache are faster than one large tensor of them.
        together = max(1, _CPU_SCORES // (self.heads * steps**2))
        parts = [self._attend(*part, table) for part in zip(qkv.split(together), real.split(together), strict=True)]
        return self.output(torch.cat(parts))

    def _attend(self, qkv: Tensor, real: Tensor, table: Tensor) -> Tensor:
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        padding = torch.where(real, 0.0, torch.finfo(qkv.dtype).min / 2).to(qkv.dtype)
        bias = _by_distance(query, table.flip(0)) + _by_distance(key, table).mT
        bias += padding[:, None, None]
        attended = F.scaled_dot_product_attention(query, key, value, bias, self.dropout if self.training else 0.0)
        return attended.transpose(1, 2).flatten(2)


def _by_distance(vectors: Tensor, table: Tensor) -> Tensor:
    """`result[..., i, j] = vectors[..., i, :] . table[steps - 1 + j - i]`."""
    batch, heads, steps, _ = vectors.shape
    # A band of rows meets only `steps + rows` of the table's distances, so bands save most of the unused products.
    rows = (steps + _BANDS - 1) // _BANDS
    spare, reach = _BANDS * rows - steps, steps + rows
    starts = rows * torch.arange(_BANDS - 1, -1, -1, device=table.device)
    # Unlike that of plain indexing, this gradient adds up in a fixed order on several threads.
    distances = F.embedding(starts[:, None] + torch.arange(reach, device=table.device), F.pad(table, (0, 0, spare, 1)))
    bands = F.pad(vectors, (0, 0, 0, spare)).unflatten(2, (_BANDS, rows)).movedim(2, 0)
    products = bands.flatten(1, 3) @ distances.mT
    # Reading rows of n as rows of n - 1 shifts each one by a step, with no index tensor.
    strides = (heads * rows * reach, rows * reach, batch * heads * rows * reach, reach - 1, 1)
    shifted = products.as_strided((batch, heads, _BANDS, rows, steps), strides, rows - 1)
    return shifted.flatten(2, 3)[:, :, :steps]


class Block(nn.Module):
    def __init__(self, size: BertSize) -> None:
        super().__init__()
        self.attention = RelativeAttention(size)
        self.feed_forward = nn.Sequential(
            nn.Linear(size.width, size.feed_forward), nn.GELU(), nn.Linear(size.feed_forward, size.width)
        )
        self.attention_norm, self.output_norm = nn.LayerNorm(size.width, _EPS), nn.LayerNorm(size.width, _EPS)
        self.dropout = nn.Dropout(size.dropout)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, real)))
        return self.output_norm(x + self.dropout(self.feed_forward(x)))


class MidiBert(nn.Module):
    """Maps (batch, steps, 4 x notes per step) ids to (batch, steps, width). No step attends to padding.

    The encoder of Chou et al., "MidiBERT-Piano: Large scale pre-training for symbolic music understanding".

    Args:
        size: `"paper"`, `"small"` or a `BertSize`.
        notes_per_step: 1 for CP, 4 for Measure. Each note of a step has its own four embeddings.

    Raises:
        ValueError: If the size is not valid, or, when called, if the ids have another shape or too many steps.
    """

    offsets: Tensor

    def __init__(self, size: BertSize | str = "paper", *, notes_per_step: int = 1) -> None:
        super().__init__()
        if isinstance(size, str):
            check_choice("size", size, SIZES)
            size = SIZES[size]
        check_integer("notes_per_step", notes_per_step, 1, 1024)
        if size.width % size.heads:
            raise ValueError(f"The width {size.width} must divide by the {size.heads} heads.")
        self.size, self.notes_per_step = size, notes_per_step
        *offsets, total = accumulate(VOCABULARY * notes_per_step, initial=0)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        self.embeddings = nn.Embedding(total, size.embedding)
        self.input = nn.Linear(len(offsets) * size.embedding, size.width)
        self.input_norm, self.dropout = nn.LayerNorm(size.width, _EPS), nn.Dropout(size.dropout)
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.layers))
        # BERT's 0.02 suits its width of 768; scaling it keeps the activations' size at any width.
        deviation = 0.02 * (768 / size.width) ** 0.5
        for module in self.blocks.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=deviation)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, ids: Tensor) -> Tensor:
        if ids.ndim != 3 or ids.shape[2] != len(self.offsets) or not 0 < ids.shape[1] <= self.size.window:
            raise ValueError(
                f"Ids must be (batch, 1 to {self.size.window} steps, {len(self.offsets)}), but are {tuple(ids.shape)}."
            )
        x = self.input(self.embeddings(ids + self.offsets).flatten(2) * self.size.embedding**0.5)
        x, real = self.dropout(self.input_norm(x)), real_notes(ids).any(2)
        for block in self.blocks:
            x = block(x, real)
        return x
