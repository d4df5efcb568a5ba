"""The unbiased squared MMD between two sets of embeddings, a tile of their distances at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.kernels import linear
from earmetrics._utils.runtime import evaluating, float64_device, move_and_cast
from earmetrics.checks import NotEnoughDataError
from earmetrics.distances.sets import GROUPS, Grouped, check_counts, checked_sets, jackknife, or_nan
from earmetrics.distances.summary import DistanceSummary

MAX_EMBEDDINGS = 1_000_000
_CPU_TILE, _ACCELERATOR_TILE = 1024, 8192
_DIGIT_BITS = 16
_MOST_HELD = 4096  # Up to so many references, their distances are kept for the three passes that read them.

Tiles = Iterable[tuple[slice, slice, Tensor]]


def kernel_distance(preds: Tensor, target: Tensor) -> Tensor:
    """100 times the unbiased squared MMD, with a Gaussian kernel as wide as the median distance within `target`.

    It is that of Chung et al., "KAD: No More FAD! An Effective and Efficient Evaluation Metric for Audio Generation".

    Args:
        preds: (items, dim) embeddings, up to a million.
        target: Likewise, of any number.

    Returns:
        A float32 scalar, without a gradient. Lower is closer. It is 0 on average for one distribution, so it can be
        negative.

    Raises:
        ValueError: For embeddings that are misshapen, too many or not finite.
        NotEnoughDataError: If a side has fewer than two, or most references are equal.

    Examples:
        >>> points = torch.tensor([[0.0], [1.0]])
        >>> kernel_distance(points + 50, points)  # 200 exp(-1 / 2)
        tensor(121.3061)
    """
    sides = (Grouped(rows, rows.new_zeros(len(rows), dtype=torch.long)) for rows in checked_sets(preds, target))
    preds_set, target_set = sides
    return KernelSums(preds_set, Kernel(target_set)).distance().float().to(preds_set.rows.device)


class Sums(NamedTuple):
    """The kernel summed over each pair of groups, and the slope of its total against the log of the squared width."""

    by_groups: Tensor
    slope: Tensor


class Kernel:
    """The references' kernel, which serves every system."""

    def __init__(self, target: Grouped) -> None:
        _check_size(target, "target")
        with evaluating(target.rows.device):
            rows = _at_least_float32(target.rows)
            # Distances come from inner products, which lose digits unless the points lie around 0 at a scale of 1.
            self.centre = rows.mean(0)
            self.scale = (rows - self.centre).abs().max().clamp(min=torch.finfo(rows.dtype).tiny)
            self.target = self.placed(target)
            points = self.target.rows
            held = list(_tiles(points, points)) if len(points) <= _MOST_HELD else None
            self.squared_width = _median_squared_distance(points, held)
        if self.squared_width <= 1e-6 * self.target.rows.square().sum(1).median():
            raise NotEnoughDataError("Most references have the same embedding, so the kernel has no width.")
        self.within_target = self.sums(self.target, self.target, held)

    @property
    def bandwidth(self) -> float:
        return self.squared_width**0.5 * self.scale.item()

    def placed(self, embeddings: Grouped) -> Grouped:
        return embeddings._replace(rows=((_at_least_float32(embeddings.rows) - self.centre) / self.scale).float())

    def sums(self, first: Grouped, second: Grouped, held: Tiles | None = None) -> Sums:
        """On the CPU. Within one set, no item meets itself."""
        with evaluating(first.rows.device):
            total = torch.zeros(GROUPS, GROUPS, dtype=torch.float64, device=float64_device(first.rows.device))
            slope = total.new_zeros(())
            members = (
                F.one_hot(first.groups.to(total.device), GROUPS).double(),
                F.one_hot(second.groups, GROUPS).float(),
            )
            for rows, columns, tile in held or _tiles(first.rows, second.rows):
                # The floor keeps `exp` off slow subnormal numbers.
                exponents = tile.mul_(-0.5 / self.squared_width).clamp_(-80, 0)
                values = exponents.exp()
                if first is second and rows == columns:
                    values.triu_(1)
                # The distance is a small difference of the totals, so only the first, short sums are float32.
                by_group = move_and_cast(values @ members[1][columns], total.device, torch.float64)
                total += members[0][rows].T @ by_group
                slope -= exponents.mul_(values).sum().to(slope.device)
        if first is second:
            total, slope = total + total.T, 2 * slope
        return Sums(total.cpu(), slope.cpu())


class KernelSums:
    """All that the distance between any groups of two sets needs."""

    def __init__(self, preds: Grouped, kernel: Kernel) -> None:
        _check_size(preds, "preds")
        placed, self.kernel = kernel.placed(preds), kernel
        self.blocks = kernel.sums(placed, placed), kernel.within_target, kernel.sums(placed, kernel.target)
        self.sizes = torch.stack([side.groups.bincount(minlength=GROUPS) for side in (preds, kernel.target)]).cpu()

    def distance(self, used: Tensor | None = None) -> Tensor:
        """Between the `used` groups, with the width that their references would give.

        The width varies from sample to sample too, so an interval that held it fixed would be too narrow. It is taken
        to move so that the references' mean kernel value stays as it is, and the distance follows it to first order.
        """
        counts = self.sizes.sum(1)
        means = _pair_means([block.by_groups.sum() for block in self.blocks], counts)
        if used is None:
            return _scaled_mmd(means)
        chosen = used.double()
        own = _pair_means([chosen @ block.by_groups @ chosen for block in self.blocks], self.sizes.double() @ chosen)
        slopes = _pair_means([block.slope for block in self.blocks], counts)
        return _scaled_mmd(own + slopes * (means[1] - own[1]) / slopes[1])

    def between_halves(self) -> Tensor:
        sums, sizes = self.kernel.within_target.by_groups, self.sizes[1]
        blocks = [sums[::2, ::2].sum(), sums[1::2, 1::2].sum(), sums[::2, 1::2].sum()]
        return _scaled_mmd(_pair_means(blocks, sizes.view(-1, 2).sum(0)))


def summarise_kernel(preds: Grouped, kernel: Kernel) -> DistanceSummary:
    sums = KernelSums(preds, kernel)
    distance = jackknife(sums.distance, sums.sizes.sum(0))
    return DistanceSummary(
        "KAD", distance, or_nan(sums.between_halves), len(preds.rows), len(kernel.target.rows), kernel.bandwidth
    )


def _pair_means(totals: list[Tensor], counts: Tensor) -> Tensor:
    """Means from totals over the pairs within the first of two sets, within the second, and across them."""
    first, second = counts.tolist()
    check_counts(first, second)
    pairs = [first * (first - 1), second * (second - 1), first * second]
    return torch.stack(totals) / torch.tensor(pairs, dtype=torch.float64)


def _scaled_mmd(means: Tensor) -> Tensor:
    within_first, within_second, across = means
    return 100 * (within_first + within_second - 2 * across)


def _check_size(embeddings: Grouped, name: str) -> None:
    count = len(embeddings.rows)
    if count < 2:
        raise NotEnoughDataError(f"Each side needs two embeddings, but `{name}` has {count}.")
    if count > MAX_EMBEDDINGS:
        raise ValueError(f"`{name}` has {count} embeddings, past KAD's limit of {MAX_EMBEDDINGS}: it takes every pair.")


def _at_least_float32(rows: Tensor) -> Tensor:
    return rows if rows.dtype == torch.float64 else rows.float()


def _tile_size(points: Tensor) -> int:
    return _CPU_TILE if points.is_cpu else _ACCELERATOR_TILE


def _tiles(first: Tensor, second: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Squared distances, by their rows and columns. Within one set, no tile lies under the diagonal."""
    size = _tile_size(first)
    first_lengths, second_lengths = first.square().sum(1, keepdim=True), second.square().sum(1)
    for column in range(0, len(second), size):
        columns = slice(column, column + size)
        weight = -2 * second[columns]
        for row in range(0, column + 1 if first is second else len(first), size):
            rows = slice(row, row + size)
            yield rows, columns, linear(first[rows], weight, second_lengths[columns]).add_(first_lengths[rows])


def _median_squared_distance(points: Tensor, held: Tiles | None) -> float:
    """The exact lower median, which needs only one tile of the distances at a time.

    Floats that are not negative sort as their bits do. So one pass counts the high halves of the bits to find the
    median's, and another the low halves among those that share it.
    """
    # The tiles on the diagonal get zeros in place of their repeated pairs. Those come first in the order.
    zeros = sum(len(part) * (len(part) + 1) // 2 for part in points.split(_tile_size(points)))
    rank, found = zeros + (len(points) * (len(points) - 1) // 2 - 1) // 2, 0
    for is_high in (True, False):
        counts = torch.zeros(2**_DIGIT_BITS, dtype=torch.int64, device=points.device)
        for rows, columns, tile in held or _tiles(points, points):
            if rows == columns:
                tile.triu_(1)
            bits = tile.view(torch.int32).flatten().clamp_(min=0)
            high = bits >> _DIGIT_BITS
            digits = high if is_high else bits[high == found] - (found << _DIGIT_BITS)
            counts += digits.bincount(minlength=len(counts))
        digit = int((counts.cumsum(0) <= rank).sum())
        rank -= int(counts[:digit].sum())
        found = (found << _DIGIT_BITS) + digit
    return torch.tensor(found, dtype=torch.int32).view(torch.float32).item()
