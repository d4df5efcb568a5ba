"""Cuts encoded pieces into padded windows, and batches those so that little padding is computed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from earmetrics.checks import check_integer
from earmetrics.midi.lengths import as_encoding
from earmetrics.midi.vocabulary import PAD, IdTable, check_range


class Windows(NamedTuple):
    """Padded windows.

    Attributes:
        ids: (windows, steps), and then the fields of a step if it has several.
        mask: (windows, steps), true for a step that is not padding.
        piece: (windows,), the index of each one's piece.
    """

    ids: Tensor
    mask: Tensor
    piece: Tensor

    def select(self, indices: Sequence[int] | Tensor, *, trim: bool = True) -> Windows:
        """Some windows as a batch, by default without the steps that are padding in all of them."""
        mask = self.mask[indices]
        steps = int(mask.sum(1).max()) if trim else mask.shape[1]
        return Windows(self.ids[indices, :steps], mask[:, :steps], self.piece[indices])


def windows(
    pieces: Tensor | Sequence[Tensor], encoding: Any = "cp", *, length: int = 512, min_steps: int = 1
) -> Windows:
    """Cut pieces into consecutive windows, and pad the last one of each sequence.

    Args:
        pieces: The output of `encode`, or a list of such.
        encoding: What `encode` was given. The default takes Measure too.
        length: Steps in a window.
        min_steps: A last window with fewer is dropped. MidiBERT's composer task uses 256.

    Raises:
        ValueError: If the ids' shape or values are not those of the encoding.

    Examples:
        >>> windows(torch.zeros(5, 4, dtype=torch.long), length=4).mask.int()
        tensor([[1, 1, 1, 1],
                [1, 0, 0, 0]], dtype=torch.int32)
    """
    check_integer("length", length, 1)
    check_integer("min_steps", min_steps, 1, length)
    table = as_encoding(encoding).id_table
    pieces = _checked_pieces(pieces, table)
    step_shape = pieces[0].shape[1:]
    padding = table.padding if table else PAD * (step_shape[0] // 4)
    parts = [
        (index, part)
        for index, piece in enumerate(pieces)
        for sequence in (_sequences(piece, padding[0]) if table else [piece])
        for part in sequence.split(length)
        if len(part) >= min_steps
    ]
    ids = pieces[0].new_tensor(padding).repeat(len(parts), length, 1)
    for window, (_, part) in zip(ids, parts, strict=True):
        window[: len(part)] = part.reshape(len(part), -1)
    if len(ids):
        highest = ids.view(-1, len(padding) if table else 4).amax(0)
        check_range(int(ids.min()), highest.tolist(), table)
    owners = torch.tensor([index for index, _ in parts], dtype=torch.long, device=ids.device)
    return Windows(ids.view(len(ids), length, *step_shape), ids[..., 0] != padding[0], owners)


def _checked_pieces(pieces: Tensor | Sequence[Tensor], table: IdTable | None) -> list[Tensor]:
    axes = 1 + len(table.step_shape) if table else 2
    pieces = [pieces] if isinstance(pieces, Tensor) and pieces.ndim <= axes else list(pieces)
    shapes = {tuple(piece.shape[1:]) for piece in pieces}
    if table and shapes != {table.step_shape}:
        raise ValueError(f"A step of {table.label} has the shape {table.step_shape}, but the pieces' have {shapes}.")
    if not table and (len(shapes) != 1 or pieces[0].ndim != 2 or pieces[0].shape[1] % 4):
        raise ValueError(
            f"Pieces must all be (steps, 4 x notes per step), but their steps have the shapes {shapes}. "
            "If they are not CP or Measure, pass the `encoding` that made them."
        )
    return pieces


def _sequences(piece: Tensor, padding: int) -> list[Tensor]:
    """The runs of steps between steps of padding."""
    gaps = ((piece if piece.ndim == 1 else piece[:, 0]) == padding).nonzero().flatten().tolist()
    return [piece[before + 1 : after] for before, after in pairwise([-1, *gaps, len(piece)])]


def length_buckets(mask: Tensor, *, steps: int = 12 * 512, seed: int = 0) -> list[list[int]]:
    """Batches of windows of like length, in random order. Each window is in exactly one.

    Args:
        mask: That of `Windows`.
        steps: The most that a batch may hold, padding included, once `Windows.select` has trimmed it.
        seed: Pass the epoch's number for new batches each epoch.

    Raises:
        ValueError: If `steps` is less than a window.
    """
    check_integer("steps", steps, mask.shape[1])
    generator, lengths = torch.Generator().manual_seed(seed), mask.sum(1).tolist()
    longest_first = sorted(torch.randperm(len(lengths), generator=generator).tolist(), key=lambda k: -lengths[k])
    batches: list[list[int]] = []
    for index in longest_first:
        if not batches or (len(batches[-1]) + 1) * lengths[batches[-1][0]] > steps:
            batches.append([])
        batches[-1].append(index)
    return [batches[k] for k in torch.randperm(len(batches), generator=generator)]
