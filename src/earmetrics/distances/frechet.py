"""The Fréchet distance between Gaussians that are fitted to two sets of embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._utils.runtime import evaluating, float64_device, move_and_cast
from earmetrics.distances.sets import GROUPS, Grouped, check_counts, checked_sets, jackknife, or_nan
from earmetrics.distances.summary import DistanceSummary

_ROWS_AT_ONCE, _COLUMN_BLOCKS = 4096, 4


def frechet_distance(preds: Tensor, target: Tensor) -> Tensor:
    """`|mean1 - mean2|^2 + trace(C1 + C2 - 2 (C1 C2)^(1/2))`, with unbiased covariances, computed in float64.

    It is that of Kilgour, Zuluaga, Roblek and Sharifi, "Fréchet Audio Distance".

    Args:
        preds: (items, dim) embeddings. There may be fewer items than dimensions.
        target: Likewise, of any number.

    Returns:
        A float32 scalar, without a gradient. Lower is closer.

    Raises:
        ValueError: For embeddings that are misshapen or not finite.
        NotEnoughDataError: If a side has fewer than two.

    Examples:
        >>> points = torch.tensor([[0.0, 0.0], [1.0, 1.0]])
        >>> frechet_distance(points, points + torch.tensor([3.0, 4.0]))
        tensor(25.)
    """
    preds, target = checked_sets(preds, target)
    return distance_between(moments(preds), moments(target)).float().to(preds.device)


def moments(rows: Tensor) -> Tensor:
    """The float64 sum of `[1, row]`'s outer products. It holds the count, the sum and the second moments.

    The sum is symmetric, so only its upper triangle is complete.
    """
    return _moments_of_each([rows])[0]


def group_moments(embeddings: Grouped) -> Tensor:
    return _moments_of_each([embeddings.rows[embeddings.groups == group] for group in range(GROUPS)])


def _moments_of_each(sets: list[Tensor]) -> Tensor:
    size, device = 1 + sets[0].shape[1], float64_device(sets[0].device)
    step = -(-size // _COLUMN_BLOCKS)
    with evaluating(device):
        sums = torch.zeros(len(sets), size, size, dtype=torch.float64, device=device)
        for upper, rows in zip(sums, sets, strict=True):
            for part in rows.split(_ROWS_AT_ONCE):
                extended = move_and_cast(F.pad(part, (1, 0), value=1), device, torch.float64)
                for start in range(0, size, step):
                    block = slice(start, start + step)
                    upper[block, start:].addmm_(extended[:, block].T, extended[:, start:])
    return sums


def rows_with(sums: Tensor) -> Tensor:
    """Rows that have these `moments`, for a saved state that holds only those."""
    if (count := int(sums[0, 0])) < 2:
        return sums[:count, 1:]
    mean, covariance = _gaussian(sums)
    variances, axes = (part[..., -(count - 1) :] for part in torch.linalg.eigh(covariance))
    # These cosines are orthogonal to each other and to a constant.
    cycles = torch.arange(1, len(variances) + 1, dtype=torch.float64)
    cosines = (torch.outer(torch.arange(count, dtype=torch.float64) + 0.5, cycles) * torch.pi / count).cos()
    return mean + cosines * (2 * (count - 1) / count * variances.clamp(min=0)).sqrt() @ axes.T


def distance_between(preds: Tensor, target: Tensor) -> Tensor:
    """The distance from two sets' `moments`."""
    check_counts(preds[0, 0].item(), target[0, 0].item())
    with evaluating(preds.device):
        (mean, covariance), (other_mean, other_covariance) = _gaussian(preds), _gaussian(target)
        # With C1 = A A', the product C1 C2 has the eigenvalues of the symmetric A' C2 A.
        factor = _square_root(covariance)
        products = torch.linalg.eigvalsh(factor.T @ other_covariance @ factor)
        overlap = products[_above_rounding(products)].sqrt().sum()
        spread = covariance.trace() + other_covariance.trace() - 2 * overlap
        return (mean - other_mean).square().sum() + spread.clamp(min=0)


def _gaussian(sums: Tensor) -> tuple[Tensor, Tensor]:
    count, mean = sums[0, 0], sums[0, 1:] / sums[0, 0]
    second = sums[1:, 1:].triu() + sums[1:, 1:].triu(1).T
    return mean, (second - count * mean.outer(mean)) / (count - 1)


def _square_root(covariance: Tensor) -> Tensor:
    """A matrix A with A A' = `covariance`. Cholesky's is ten times as quick, where the rank is full."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return factor
    variances, axes = torch.linalg.eigh(covariance)
    spans = _above_rounding(variances)
    return axes[:, spans] * variances[spans].sqrt()


def _above_rounding(eigenvalues: Tensor) -> Tensor:
    """Fewer items than dimensions leave eigenvalues of pure rounding, whose square roots would add up."""
    return eigenvalues > 4 * torch.finfo(torch.float64).eps * eigenvalues[-1:].abs()


def summarise_frechet(preds: Tensor, target: Tensor) -> DistanceSummary:
    """From each side's `group_moments`."""
    sizes = preds[:, 0, 0], target[:, 0, 0]
    distance = jackknife(lambda used: distance_between(preds[used].sum(0), target[used].sum(0)), torch.add(*sizes))
    halves = or_nan(lambda: distance_between(target[::2].sum(0), target[1::2].sum(0)))
    distance = distance._replace(low=max(distance.low, 0.0))
    return DistanceSummary("FAD", distance, halves, int(sizes[0].sum()), int(sizes[1].sum()))
