"""Bootstrap intervals, correlations and permutation p-values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
_CELLS_AT_ONCE = 2**18


class Estimate(NamedTuple):
    """A value and its 95% bootstrap interval. The ends are NaN where there is one item."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        interval = "" if np.isnan(self.low) else f" [{self.low:.4f}, {self.high:.4f}]"
        return f"{self.value:.4f}{interval}"


def estimate(value: float | np.ndarray, resampled: np.ndarray) -> Estimate:
    resampled = resampled[~np.isnan(resampled)]
    low, high = np.quantile(resampled, [0.025, 0.975]) if len(resampled) else (np.nan, np.nan)
    return Estimate(float(value), float(low), float(high))


def bootstrap_means(rows: np.ndarray) -> np.ndarray:
    """Column means of seeded resamples of whole rows, (resamples, columns). The rows' order does not matter."""
    count = len(rows)
    if count < 2:
        return np.full((1, rows.shape[1]), np.nan)
    rows = rows[np.lexsort(rows.T)]
    generator = np.random.default_rng(0)
    step = max(1, _CELLS_AT_ONCE // count)
    sizes = [min(step, RESAMPLES - start) for start in range(0, RESAMPLES, step)]
    draws = (generator.integers(count, size=(size, count)) for size in sizes)
    return (
        np.concatenate([np.stack([np.bincount(own, minlength=count) for own in part]) @ rows for part in draws]) / count
    )


def mean_estimates(rows: np.ndarray, groups: Sequence | np.ndarray | None = None) -> list[Estimate]:
    """Each column's mean and interval.

    Rows are resampled whole, so a column of differences is a paired comparison. Rows of one group stay together.
    """
    numbers = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals = np.stack([np.bincount(numbers, column) for column in (np.ones(len(rows)), *rows.T)], 1)
    resampled = bootstrap_means(totals)
    return list(map(estimate, rows.mean(0), (resampled[:, 1:] / resampled[:, :1]).T, strict=True))


def pearson(values: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Correlation along the last axis; NaN where either side is constant."""
    values, ratings = (x - x[..., :1] for x in (values, ratings))  # Makes a constant exactly zero.
    values, ratings = (x - x.mean(-1, keepdims=True) for x in (values, ratings))
    with np.errstate(invalid="ignore", divide="ignore"):
        return (values * ratings).sum(-1) / np.sqrt((values**2).sum(-1) * (ratings**2).sum(-1))


def spearman(values: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return pearson(rankdata(values, axis=-1), rankdata(ratings, axis=-1))


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Means along the last axis for each of the groups, which are numbered from 0 without gaps."""
    sizes = np.bincount(groups)
    return np.add.reduceat(values[..., np.argsort(groups, kind="stable")], sizes.cumsum() - sizes, axis=-1) / sizes


def within_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - group_means(values, groups)[..., groups]


def tail_probability(observed: float, null: np.ndarray) -> float:
    """The one-sided Monte Carlo p-value, which counts the observation among the draws. Ties count against it."""
    return float((1 + (null >= observed - 1e-9 * abs(observed)).sum()) / (1 + len(null)))
