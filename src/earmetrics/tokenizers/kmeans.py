"""A tokenizer with no weights: k-means on the patches of the spectrogram images.

The codebook is fitted to all the clips when the metric is computed, so a token means the same in every batch and on
every rank. Patches and centres are whole numbers, which makes every distance exact, and the fit the same anywhere.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics.functional.token_concentration import row_hashes
from earmetrics.kernels import linear
from earmetrics.runtime import evaluating
from earmetrics.tokenizers.images import SIDE, image_format, spectrogram_images

CODES, _GRID = 256, 8
_PATCH_ROWS, _PATCH_COLUMNS = 8, 4
_SAMPLE, _ROUNDS = 32768, 15
_CLIPS_AT_ONCE, _PATCHES_AT_ONCE = 8, 4096


class PatchTokenizer:
    files = ()

    def __init__(self, sample_rate: int, device: torch.device) -> None:
        self.sample_rate, self.device, self.audio_format = sample_rate, device, image_format(sample_rate)

    def rows(self, clips: Sequence[Tensor]) -> Tensor:
        """(clips, 128, 32) uint8: each half's 8 x 8 patches in reading order, averaged down to 8 x 4 values."""
        kernel = SIDE // _GRID // _PATCH_ROWS, SIDE // _GRID // _PATCH_COLUMNS
        with evaluating(self.device):
            # Filled in place: small results kept between large temporaries would fragment the heap.
            shape = len(clips), 2 * _GRID**2, _PATCH_ROWS * _PATCH_COLUMNS
            rows = torch.empty(shape, dtype=torch.uint8, device=self.device)
            for start in range(0, len(clips), _CLIPS_AT_ONCE):
                batch = slice(start, start + _CLIPS_AT_ONCE)
                small = F.avg_pool2d(spectrogram_images(clips[batch], self.sample_rate), kernel)
                patches = small.unfold(2, _PATCH_ROWS, _PATCH_ROWS).unfold(3, _PATCH_COLUMNS, _PATCH_COLUMNS)
                rows[batch] = (patches.flatten(4).flatten(1, 3) * 255).round()
        return rows


def quantise(patches: Tensor) -> Tensor:
    """Fit a codebook to the rows of `PatchTokenizer`, in any order, and return their (clips, positions) ids."""
    with evaluating(patches.device):
        generator = np.random.default_rng(0)
        flat = patches.flatten(0, 1)
        order = np.argsort(row_hashes(patches.flatten(1).cpu().numpy()))
        drawn = generator.choice(len(flat), min(len(flat), _SAMPLE), replace=False)
        clips, positions = np.divmod(drawn, patches.shape[1])
        sample = patches[order[clips], positions].long()
        distinct = np.sort(np.unique(row_hashes(sample.cpu().numpy()), return_index=True)[1])
        centres = sample[distinct[:CODES]]
        for _ in range(_ROUNDS):
            ids = _nearest(sample, centres)
            sizes = ids.bincount(minlength=len(centres))[:, None]
            sums = torch.zeros_like(centres).index_add_(0, ids, sample)
            centres = torch.where(sizes > 0, (sums + sizes // 2) // sizes.clamp(min=1), centres)
        return _nearest(flat, centres).view(patches.shape[:2])


def _nearest(patches: Tensor, centres: Tensor) -> Tensor:
    centres = centres.float()
    weight, bias = -2 * centres, centres.square().sum(1)
    ids = patches.new_empty(len(patches), dtype=torch.int64)
    for part, out in zip(patches.split(_PATCHES_AT_ONCE), ids.split(_PATCHES_AT_ONCE), strict=True):
        out.copy_(linear(part.float(), weight, bias).min(1).indices)
    return ids
