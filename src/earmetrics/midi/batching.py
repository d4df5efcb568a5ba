"""Cuts encoded pieces into padded windows, and batches those so that little padding is computed."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from earmetrics.checks import check_integer
from earmetrics.midi.vocabulary import PAD


class Windows(NamedTuple):
    """Padded windows.

    Attributes:
        ids: (windows, steps, 4 x notes per step).
        mask: (windows, steps), true for a step that holds a note.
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


def windows(pieces: Tensor | Sequence[Tensor], *, length: int = 512, min_steps: int = 1) -> Windows:
    """Cut pieces into consecutive windows, and pad each piece's last one.

    Args:
        pieces: The output of `encode`, or a list of such.
        length: Steps in a window.
        min_steps: A last window with fewer is dropped. MidiBERT's composer task uses 256.

    Examples:
        >>> windows(torch.zeros(5, 4, dtype=torch.long), length=4).mask.int()
        tensor([[1, 1, 1, 1],
                [1, 0, 0, 0]], dtype=torch.int32)
    """
    check_integer("length", length, 1)
    check_integer("min_steps", min_steps, 1, length)
    pieces = [pieces] if isinstance(pieces, Tensor) and pieces.ndim == 2 else list(pieces)
    shapes = {tuple(piece.shape[1:]) for piece in pieces}
    if len(shapes) != 1 or pieces[0].ndim != 2 or pieces[0].shape[1] % 4:
        raise ValueError(f"Pieces must all be (steps, 4 x notes per step), but their steps have the shapes {shapes}.")
    parts = [(k, part) for k, piece in enumerate(pieces) for part in piece.split(length) if len(part) >= min_steps]
    ids = pieces[0].new_tensor(PAD).repeat(len(parts), length, pieces[0].shape[1] // 4)
    for window, (_, part) in zip(ids, parts, strict=True):
        window[: len(part)] = part
    return Windows(ids, ids[..., 0] != PAD[0], torch.tensor([k for k, _ in parts], dtype=torch.long, device=ids.device))


def length_buckets(mask: Tensor, *, steps: int = 12 * 512, seed: int = 0) -> list[list[int]]:
    """Batches of windows of like length, in random order. Each window is in exactly one.

    Args:
        mask: That of `Windows`.
        steps: The most that a batch may hold, padding included, once `Windows.select` has trimmed it.
        seed: Pass the epoch's number for new batches each epoch.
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
