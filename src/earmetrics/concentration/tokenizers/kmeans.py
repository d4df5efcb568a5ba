"""A tokenizer with no weights: k-means on the patches of the spectrogram images.

The codebook is fitted to all the clips when the metric is computed, so a token means the same in every batch and on
every rank. Patches and centres are whole numbers, which makes every distance exact, and the fit the same anywhere.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics.concentration.share import row_hashes
from earmetrics.concentration.tokenizers.images import SIDE, spectrogram_images

_CODES, _GRID = 256, 8
PATCHES_IN_A_HALF = _GRID**2
_PATCH_ROWS, _PATCH_COLUMNS = 8, 4
_SAMPLE, _ROUNDS = 32768, 15
_PATCHES_AT_ONCE = 1024


def patches(clips: Sequence[Tensor], sample_rate: int) -> Tensor:
    """(clips, 128, 32) uint8: each half's 8 x 8 patches in reading order, as 8 x 4 means."""
    cell = SIDE // _GRID // _PATCH_ROWS, SIDE // _GRID // _PATCH_COLUMNS
    means = torch.stack([F.avg_pool2d(spectrogram_images(clip, sample_rate), cell) for clip in clips])
    grid = means.view(len(clips), 2 * _GRID, _PATCH_ROWS, _GRID, _PATCH_COLUMNS).transpose(2, 3)
    return (255 * grid).round().to(torch.uint8).reshape(len(clips), 2 * PATCHES_IN_A_HALF, -1)


def patch_cells() -> Tensor:
    """(16 bands from the lowest, 8 times): the position of each patch."""
    return torch.arange(2 * PATCHES_IN_A_HALF).view(2, _GRID, _GRID).flip(1).flatten(0, 1)


def mean_spectrogram(rows: np.ndarray) -> Tensor:
    """(128 frequencies from the lowest, 32 times) in 0..1, from the result of `patches`."""
    means = torch.from_numpy(rows.mean(0) / 255).view(-1, _PATCH_ROWS, _PATCH_COLUMNS).flip(1)
    return means[patch_cells()].transpose(1, 2).reshape(2 * _GRID * _PATCH_ROWS, -1)


def quantise(rows: np.ndarray, seed: int = 0) -> np.ndarray:
    """Fit a codebook to the result of `patches`, in any order, and return its (clips, positions) ids."""
    from scipy.sparse import csc_matrix

    flat = rows.reshape(-1, rows.shape[2])
    # Hashes only break ties. Sorted by them, one value rounded the other way would redraw the whole codebook.
    order = np.lexsort([row_hashes(rows.reshape(len(rows), -1)), rows.sum((1, 2))])
    drawn = np.random.default_rng(seed).choice(len(flat), min(len(flat), _SAMPLE), replace=False)
    clips, positions = np.divmod(drawn, rows.shape[1])
    sample = rows[order[clips], positions].astype(np.int32)
    distinct = np.sort(np.unique(row_hashes(sample), return_index=True)[1])
    centres = sample[distinct[:_CODES]]
    ones, starts = np.ones(len(sample), np.int32), np.arange(len(sample) + 1)
    for _ in range(_ROUNDS):
        ids = _nearest(sample, centres)
        sizes = np.bincount(ids, minlength=len(centres))[:, None]
        sums = csc_matrix((ones, ids, starts), (len(centres), len(sample))) @ sample
        centres = np.where(sizes > 0, (sums + sizes // 2) // sizes.clip(1), centres)
    return _nearest(flat, centres).reshape(rows.shape[:2])


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    weights, lengths = -2 * centres.T.astype(np.float32), (centres**2).sum(1, dtype=np.float32)
    parts = np.split(points, range(_PATCHES_AT_ONCE, len(points), _PATCHES_AT_ONCE))
    return np.concatenate([(part.astype(np.float32) @ weights + lengths).argmin(1) for part in parts])
