"""A set of embeddings, dealt into a few groups so that leaving each out in turn gives an interval."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor, check_finite
from earmetrics._utils.statistics import Estimate
from earmetrics.checks import NotEnoughDataError

GROUPS = 8


class Grouped(NamedTuple):
    """(items, dim) embeddings, and each one's group. A clip's frames share theirs."""

    rows: Tensor
    groups: Tensor


def checked_sets(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    preds, target = as_tensor(preds).detach(), as_tensor(target).detach()
    if preds.ndim != 2 or target.shape[1:] != preds.shape[1:]:
        raise ValueError(
            f"Embeddings must be (items, dim), with one dim, but got {tuple(preds.shape)} and {tuple(target.shape)}."
        )
    check_counts(len(preds), len(target))
    check_finite("preds", preds)
    check_finite("target", target)
    return preds, target.to(preds.device)


def check_counts(preds: float, target: float) -> None:
    if min(preds, target) < 2:
        raise NotEnoughDataError(
            f"Each side needs two embeddings, but `preds` has {preds:.0f} and `target` {target:.0f}."
        )


def or_nan(distance: Callable[[], Tensor]) -> float:
    try:
        return distance().item()
    except NotEnoughDataError:
        return math.nan


def jackknife(distance: Callable[[Tensor], Tensor], sizes: Tensor) -> Estimate:
    """A distance and its 95% interval. `distance` takes which groups to use, and `sizes` says which have items."""
    from scipy.stats import t

    everything = torch.arange(GROUPS, device=sizes.device)
    value = distance(everything >= 0).item()
    without = [or_nan(lambda k=k: distance(everything != k)) for k in everything[sizes > 0]]  # type: ignore[misc]
    count = len(without)
    error = math.sqrt((count - 1) * torch.tensor(without, dtype=torch.float64).var(correction=0))
    reach = float(t.ppf(0.975, count - 1)) * error
    return Estimate(value, value - reach, value + reach)
