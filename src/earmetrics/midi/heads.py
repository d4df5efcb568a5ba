"""The paper's two tasks: predicting masked notes, and classifying a window."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from earmetrics.checks import check_integer
from earmetrics.midi.bert import MidiBert
from earmetrics.midi.encodings import real_notes
from earmetrics.midi.vocabulary import MASK, PAD, VOCABULARY


def mask_notes(ids: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """Choose 15% of the real notes; mask 80% of those, give 10% random ids, and leave 10%. Padding is never chosen.

    Args:
        ids: (batch, steps, 4 x notes per step).
        generator: On the ids' device.

    Returns:
        The corrupted ids, and which notes were chosen, as (batch, steps, notes per step).
    """
    notes = ids.unflatten(-1, (-1, 4))
    draws = torch.rand((*notes.shape[:-1], 6), generator=generator, device=ids.device, dtype=torch.float32)
    chosen, fate = real_notes(ids) & (draws[..., 0] < 0.15), draws[..., 1:2]
    random_notes = (draws[..., 2:] * ids.new_tensor(PAD)).to(ids.dtype)
    replaced = torch.where(fate < 0.8, ids.new_tensor(MASK), torch.where(fate < 0.9, random_notes, notes))
    return torch.where(chosen[..., None], replaced, notes).flatten(-2), chosen


class MaskedResult(NamedTuple):
    """Means over the chosen notes, with the fields weighted by their vocabularies' sizes, as in MidiBERT."""

    loss: Tensor
    accuracy: Tensor
    notes: int


class MaskedNoteModel(nn.Module):
    """Pre-training. `forward(ids, generator=None)` masks the ids itself and returns a `MaskedResult`."""

    def __init__(self, bert: MidiBert) -> None:
        super().__init__()
        self.bert = bert
        self.heads = nn.ModuleList(nn.Linear(bert.size.width, sum(VOCABULARY)) for _ in range(bert.notes_per_step))

    def forward(self, ids: Tensor, generator: torch.Generator | None = None) -> MaskedResult:
        corrupted, chosen = mask_notes(ids, generator)
        hidden, slots = self.bert(corrupted), chosen.unbind(2)
        logits = torch.cat([head(hidden[slot]) for head, slot in zip(self.heads, slots, strict=True)]).float()
        truth = torch.cat([notes[slot] for notes, slot in zip(ids.split(4, 2), slots, strict=True)])
        fields = list(zip(logits.split(VOCABULARY, 1), truth.T, strict=True))
        weights = logits.new_tensor(VOCABULARY) / (sum(VOCABULARY) * max(len(truth), 1))
        losses = torch.stack([F.cross_entropy(scores, target, reduction="sum") for scores, target in fields])
        correct = torch.stack([(scores.argmax(1) == target).sum() for scores, target in fields])
        return MaskedResult((weights * losses).sum(), (weights * correct).sum(), len(truth))


class SequenceClassifier(nn.Module):
    """Fine-tuning: four attention-weighted means over the real steps, then an MLP. `forward(ids)` gives logits.

    Raises:
        ValueError: If there are fewer than two `classes`.
    """

    def __init__(self, bert: MidiBert, classes: int) -> None:
        super().__init__()
        check_integer("classes", classes, 2)
        self.bert = bert
        self.pooling = nn.Sequential(
            nn.Linear(bert.size.width, 128, bias=False), nn.Tanh(), nn.Linear(128, 4, bias=False)
        )
        self.output = nn.Sequential(nn.Linear(4 * bert.size.width, 256), nn.ReLU(), nn.Linear(256, classes))

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.bert(ids)
        scores = self.pooling(hidden)
        weights = scores.masked_fill(~real_notes(ids).any(2, keepdim=True), torch.finfo(scores.dtype).min).softmax(1)
        return self.output((weights.mT @ hidden).flatten(1))
