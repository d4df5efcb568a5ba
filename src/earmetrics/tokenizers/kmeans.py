"""A tokenizer with no weights: k-means on the patches of the spectrogram images.

The codebook is fitted to all the clips when the metric is computed, so a token means the same in every batch and on
every rank. Patches and centres are whole numbers, which makes every distance exact, and the fit the same anywhere.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from earmetrics.attribution.study import row_hashes
from earmetrics.tokenizers.images import SIDE, spectrogram_images

_CODES, _GRID = 256, 8
PATCHES_IN_A_HALF = _GRID**2
_PATCH_ROWS, _PATCH_COLUMNS = 8, 4
_SAMPLE, _ROUNDS = 32768, 15
_PATCHES_AT_ONCE = 1024


def patches(clips: Sequence[Any], sample_rate: int) -> Any:
    """(clips, 128, 32) uint8 for arrays or tensors: each half's 8 x 8 patches in reading order, as 8 x 4 means."""
    from array_api_compat import array_namespace

    xp = array_namespace(clips[0])
    height, width = SIDE // _GRID // _PATCH_ROWS, SIDE // _GRID // _PATCH_COLUMNS

    def of_one(clip: Any) -> Any:
        narrow = spectrogram_images(clip, sample_rate).reshape(2, SIDE, -1, width).sum(3)
        means: Any = sum(narrow[:, row::height] for row in range(height)) / (height * width)
        grid = means.reshape(2 * _GRID, _PATCH_ROWS, _GRID, _PATCH_COLUMNS).swapaxes(1, 2)
        return xp.astype((255 * grid).round(), xp.uint8).reshape(2 * PATCHES_IN_A_HALF, -1)

    # Tensors stay on this thread, which holds torch's settings. More than two threads contend for the interpreter.
    with ThreadPoolExecutor(2) as pool:
        return xp.stack(list((pool.map if isinstance(clips[0], np.ndarray) else map)(of_one, clips)))


def quantise(rows: np.ndarray) -> np.ndarray:
    """Fit a codebook to the result of `patches`, in any order, and return its (clips, positions) ids."""
    from scipy.sparse import csc_matrix

    flat = rows.reshape(-1, rows.shape[2])
    # Hashes only break ties. Sorted by them, one value rounded the other way would redraw the whole codebook.
    order = np.lexsort([row_hashes(rows.reshape(len(rows), -1)), rows.sum((1, 2))])
    drawn = np.random.default_rng(0).choice(len(flat), min(len(flat), _SAMPLE), replace=False)
    clips, positions = np.divmod(drawn, rows.shape[1])
    sample = rows[order[clips], positions].astype(np.int32)
    distinct = np.sort(np.unique(row_hashes(sample), return_index=True)[1])
    centres, ones, starts = sample[distinct[:_CODES]], np.ones(len(sample), np.int32), np.arange(len(sample) + 1)
    for _ in range(_ROUNDS):
        ids = _nearest(sample, centres)
        sizes = np.bincount(ids, minlength=len(centres))[:, None]
        sums = csc_matrix((ones, ids, starts), (len(centres), len(sample))) @ sample
        centres = np.where(sizes > 0, (sums + sizes // 2) // sizes.clip(1), centres)
    return _nearest(flat, centres).reshape(rows.shape[:2])


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    # A last coordinate of 1 brings the centres' squared lengths into the one product.
    weights = np.vstack([-2 * centres.T, (centres**2).sum(1)]).astype(np.float32)
    extended, ids = np.ones((_PATCHES_AT_ONCE, len(weights)), np.float32), np.empty(len(points), np.int64)
    for start in range(0, len(points), _PATCHES_AT_ONCE):
        part = points[start : start + _PATCHES_AT_ONCE]
        extended[: len(part), :-1] = part
        (extended[: len(part)] @ weights).argmin(1, out=ids[start : start + len(part)])
    return ids
