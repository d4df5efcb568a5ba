"""The unbiased squared MMD between two sets of embeddings, a tile of their distances at a time."""

from collections.abc import Iterator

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


def kernel_distance(preds: Tensor, target: Tensor) -> Tensor:
    """100 times the unbiased squared MMD, with a Gaussian kernel as wide as the median distance within `target`.

    Args:
        preds: (items, dim) embeddings, up to a million.
        target: Likewise, of any number.

    Returns:
        A float32 scalar, without a gradient. Lower is closer. It is 0 on average for one distribution, so it can be
        negative.

    Examples:
        >>> points = torch.tensor([[0.0], [1.0]])
        >>> kernel_distance(points + 50, points)  # 200 exp(-1 / 2)
        tensor(121.3061)
    """
    sides = (Grouped(rows, rows.new_zeros(len(rows), dtype=torch.long)) for rows in checked_sets(preds, target))
    preds_set, target_set = sides
    return KernelSums(preds_set, Kernel(target_set)).distance().float().to(preds_set.rows.device)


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
            self.squared_width = _median_squared_distance(self.target.rows)
        if self.squared_width <= 1e-6 * self.target.rows.square().sum(1).median():
            raise NotEnoughDataError("Most references have the same embedding, so the kernel has no width.")
        self.within_target = self.sums(self.target, self.target)

    @property
    def bandwidth(self) -> float:
        return self.squared_width**0.5 * self.scale.item()

    def placed(self, embeddings: Grouped) -> Grouped:
        return embeddings._replace(rows=((_at_least_float32(embeddings.rows) - self.centre) / self.scale).float())

    def sums(self, first: Grouped, second: Grouped) -> Tensor:
        """The kernel summed over each pair of groups, on the CPU. Within one set, no item meets itself."""
        with evaluating(first.rows.device):
            total = torch.zeros(GROUPS, GROUPS, dtype=torch.float64, device=float64_device(first.rows.device))
            members = (
                F.one_hot(first.groups.to(total.device), GROUPS).double(),
                F.one_hot(second.groups, GROUPS).float(),
            )
            for rows, columns, tile in _tiles(first.rows, second.rows):
                # The floor keeps `exp` off slow subnormal numbers.
                values = tile.mul_(-0.5 / self.squared_width).clamp_(-80, 0).exp_()
                if first is second and rows == columns:
                    values.triu_(1)
                # The distance is a small difference of the totals, so only the first, short sums are float32.
                by_group = move_and_cast(values @ members[1][columns], total.device, torch.float64)
                total += members[0][rows].T @ by_group
        return (total + total.T if first is second else total).cpu()


class KernelSums:
    """All that the distance between any groups of two sets needs."""

    def __init__(self, preds: Grouped, kernel: Kernel) -> None:
        _check_size(preds, "preds")
        placed, self.kernel = kernel.placed(preds), kernel
        self.within, self.across = kernel.sums(placed, placed), kernel.sums(placed, kernel.target)
        self.sizes = torch.stack([side.groups.bincount(minlength=GROUPS) for side in (preds, kernel.target)]).cpu()

    def distance(self, used: Tensor | None = None) -> Tensor:
        chosen = torch.ones(GROUPS, dtype=torch.float64) if used is None else used.double()
        blocks = (chosen @ sums @ chosen for sums in (self.within, self.kernel.within_target, self.across))
        return _scaled_mmd(*blocks, *(self.sizes.double() @ chosen))

    def between_halves(self) -> Tensor:
        sums, sizes = self.kernel.within_target, self.sizes[1]
        blocks = sums[::2, ::2].sum(), sums[1::2, 1::2].sum(), sums[::2, 1::2].sum()
        return _scaled_mmd(*blocks, sizes[::2].sum(), sizes[1::2].sum())


def summarise_kernel(preds: Grouped, kernel: Kernel) -> DistanceSummary:
    sums = KernelSums(preds, kernel)
    distance = jackknife(sums.distance, sums.sizes.sum(0))
    return DistanceSummary(
        "KAD", distance, or_nan(sums.between_halves), len(preds.rows), len(kernel.target.rows), kernel.bandwidth
    )


def _scaled_mmd(within_first: Tensor, within_second: Tensor, across: Tensor, first: Tensor, second: Tensor) -> Tensor:
    check_counts(first.item(), second.item())
    within = within_first / (first * (first - 1)) + within_second / (second * (second - 1))
    return 100 * (within - 2 * across / (first * second))


def _check_size(embeddings: Grouped, name: str) -> None:
    count = len(embeddings.rows)
    if count < 2:
        raise NotEnoughDataError(f"Each side needs two embeddings, but `{name}` has {count}.")
    if count > MAX_EMBEDDINGS:
        raise ValueError(f"`{name}` has {count} embeddings, past KAD's limit of {MAX_EMBEDDINGS}: it takes every pair.")


def _at_least_float32(rows: Tensor) -> Tensor:
    return rows if rows.dtype == torch.float64 else rows.float()


def _tiles(first: Tensor, second: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Squared distances, by their rows and columns. Within one set, no tile lies under the diagonal."""
    size = _CPU_TILE if first.is_cpu else _ACCELERATOR_TILE
    first_lengths, second_lengths = first.square().sum(1, keepdim=True), second.square().sum(1)
    for column in range(0, len(second), size):
        columns = slice(column, column + size)
        weight = -2 * second[columns]
        for row in range(0, column + 1 if first is second else len(first), size):
            rows = slice(row, row + size)
            yield rows, columns, linear(first[rows], weight, second_lengths[columns]).add_(first_lengths[rows])


def _median_squared_distance(points: Tensor) -> float:
    """The exact lower median, without holding the distances.

    Floats that are not negative sort as their bits do. So one pass counts the high halves of the bits to find the
    median's, and another the low halves among those that share it.
    """
    rank, found = (len(points) * (len(points) - 1) // 2 - 1) // 2, 0
    for is_high in (True, False):
        counts = torch.zeros(2**_DIGIT_BITS, dtype=torch.int64, device=points.device)
        for rows, columns, tile in _tiles(points, points):
            if rows == columns:
                tile = tile[torch.ones_like(tile, dtype=torch.bool).triu_(1)]
            bits = tile.view(torch.int32).flatten().clamp_(min=0)
            high = bits >> _DIGIT_BITS
            digits = high if is_high else bits[high == found] - (found << _DIGIT_BITS)
            counts += digits.bincount(minlength=len(counts))
        digit = int((counts.cumsum(0) <= rank).sum())
        rank -= int(counts[:digit].sum())
        found = (found << _DIGIT_BITS) + digit
    return torch.tensor(found, dtype=torch.int32).view(torch.float32).item()
