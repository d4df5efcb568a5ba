"""Ordered matching: each block of one clip's tokens must find its matches no earlier than the block before did.

Time is counted in units of about 70 ms. A block is three units. It looks into one window of the other clip, which is
six units long, and a window starts every two. A dynamic programme chooses the windows so that they never go back.

- A delay is free, since the first window may be anywhere, and so is any faster tempo, since windows may be skipped.
- A tempo down to two thirds is free, since each block still finds a later window.
- A block that stays in the window of the one before pays for a repeat. An omission makes the other clip's blocks stay.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._utils.runtime import move_and_cast

Matching = Literal["ordered", "any"]

UNIT_SECONDS = 0.07
NO_MATCH = -4.0  # Far enough below any cosine that padding is never chosen.
_BLOCK_UNITS, _HOP_UNITS, _WINDOW_HOPS = 3, 2, 3
_REPEAT_COST = 0.15  # Of a cosine.
_SLACK = 0.25
_MOST_BLOCKS = 4096  # Longer clips get longer units, which bounds the programme's table.


class Grid(NamedTuple):
    """How tokens lie in time.

    Attributes:
        is_ordered: Whether their order counts.
        unit: The number of tokens in a unit.
        stride: Only every so many tokens look for a match. It divides `unit`.
        overlap: Whether neighbours share most of their sound, so that a match may lie between them.
    """

    is_ordered: bool = False
    unit: int = 1
    stride: int = 1
    overlap: bool = False

    @property
    def block(self) -> int:
        """The number of a block's tokens that look for a match."""
        return _BLOCK_UNITS * self.unit // self.stride

    def for_length(self, tokens: int) -> Grid:
        return self._replace(unit=self.unit * math.ceil(tokens / (_MOST_BLOCKS * _BLOCK_UNITS * self.unit)))


def window_costs(cosines: Tensor, best: Tensor, weights: Tensor, grid: Grid) -> Tensor:
    """(pairs, blocks, windows): the weighted cosine that a block loses by looking into one window only."""
    hop, reach = _HOP_UNITS * grid.unit, _WINDOW_HOPS - 1
    hops = F.max_pool1d(cosines, hop, ceil_mode=True)
    windows = F.max_pool1d(F.pad(hops, (reach, reach), value=NO_MATCH), _WINDOW_HOPS, 1)
    return block_sums((best[..., None] - windows) * weights[..., None], grid)


def block_sums(values: Tensor, grid: Grid) -> Tensor:
    """(pairs, tokens, n) summed over each block."""
    return F.pad(values, (0, 0, 0, -values.shape[1] % grid.block)).unflatten(1, (-1, grid.block)).sum(2)


def shortfalls_in_order(costs: Tensor, weights: Tensor, grid: Grid) -> Tensor:
    """(pairs, blocks): what each block loses on the cheapest path. The gradient is that of this path."""
    repeats = _REPEAT_COST * block_sums(weights[..., None], grid)
    # The programme's many small steps take a few microseconds each on the host, and far longer as kernels.
    table = torch.cat([costs, repeats], 2).numpy(force=True)
    path = move_and_cast(torch.from_numpy(_cheapest_path(table[..., :-1], table[..., -1:])), costs.device, torch.int64)
    stays = F.pad(path.diff(dim=1) == 0, (1, 0))
    return costs.gather(2, path[..., None])[..., 0] + stays * repeats[..., 0]


def _cheapest_path(totals: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Each block's window, (pairs, blocks). The costs become the totals of the cheapest paths that end there."""
    pairs, blocks, windows = totals.shape
    for block in range(1, blocks):
        before = totals[:, block - 1]
        cheapest = before + repeats[:, block]
        np.minimum(cheapest[:, 1:], np.minimum.accumulate(before[:, :-1], 1), out=cheapest[:, 1:])
        totals[:, block] += cheapest
    path, places = np.empty((pairs, blocks), np.int64), np.arange(windows)
    path[:, -1] = totals[:, -1].argmin(1)
    for block in range(blocks - 1, 0, -1):
        later = path[:, block, None]
        options = np.where(places > later, np.inf, totals[:, block - 1] + repeats[:, block] * (places == later))
        path[:, block - 1] = options.argmin(1)
    return path


def charge(shortfall: Tensor, best: Tensor) -> Tensor:
    """What order costs a side, from its mean shortfall and its mean best cosine.

    Where matches are loose, as between two readings of a sentence, the best lies elsewhere by chance. So a share of the
    distance that is left in any order is free.
    """
    return (shortfall - _SLACK * (1 - best).clamp(min=0)).clamp(min=0)
