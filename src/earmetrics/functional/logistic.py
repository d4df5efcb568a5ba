"""One-vs-rest logistic regression, with all classes in each pass over the data.

The objective is that of scikit-learn's default: summed log loss plus half the squared weights, with a free intercept.
Its solvers take a pass for every class, and those passes outgrow the cache as clips are added.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics.runtime import evaluating

_TOLERANCE, _NEWTON_STEPS, _GRADIENT_STEPS, _HALVINGS = 1e-6, 60, 250, 20


class OneVsRest:
    """Takes a dense array, or a SciPy CSR matrix of ones."""

    def fit(self, features: Any, labels: np.ndarray) -> "OneVsRest":
        with evaluating(torch.device("cpu")):
            times, transposed_times = _product(features), _product(features.T)
            weights, intercept = _newton(times, transposed_times, F.one_hot(torch.from_numpy(labels)).double())
        self.coef_, self.intercept_ = weights.double().numpy().T, intercept.numpy()
        return self

    def predict(self, features: Any) -> np.ndarray:
        return (features @ self.coef_.T + self.intercept_).argmax(1)


def _product(matrix: Any) -> Callable[[Tensor], Tensor]:
    if isinstance(matrix, np.ndarray):
        dense = torch.from_numpy(np.ascontiguousarray(matrix, np.float32))
        return lambda values: dense @ values.float()
    rows = matrix.tocsr()
    columns, starts = torch.from_numpy(rows.indices), torch.from_numpy(rows.indptr)
    return lambda values: F.embedding_bag(columns, values.float(), starts, mode="sum", include_last_offset=True)


def _dots(a: Tensor, b: Tensor) -> Tensor:
    return (a.T @ b).diagonal()


def _newton(times: Callable, transposed_times: Callable, targets: Tensor) -> tuple[Tensor, Tensor]:
    def objective(margins: Tensor, penalty: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(margins, targets, reduction="none").sum(0) + penalty / 2

    intercept = targets.mean(0).logit()
    margins, weights = intercept.expand_as(targets), torch.zeros_like(transposed_times(targets))
    for step in range(_NEWTON_STEPS):
        chance = margins.sigmoid()
        errors, curvature = chance - targets, chance * (1 - chance)
        shares = curvature / curvature.sum(0)
        # Solving for the intercept first amounts to centring the columns, which also conditions the system.
        gradient = transposed_times(errors - shares * errors.sum(0)) + weights
        size = _dots(gradient, gradient).sqrt()
        if step == 0:
            enough = _TOLERANCE * size.clamp(min=1)
        if (size <= enough).all():
            break

        def hessian_times(values: Tensor, curvature: Tensor = curvature, shares: Tensor = shares) -> Tensor:
            change = times(values)
            return transposed_times(curvature * (change - (shares * change).sum(0))).add_(values)

        move = _conjugate_gradients(hessian_times, -gradient, torch.maximum(0.1 * size, enough / 2))
        change = times(move).double()
        shift = -errors.sum(0) / curvature.sum(0) - (shares * change).sum(0)
        along, squared = _dots(weights, move).double(), _dots(move, move).double()
        rate, before = torch.ones_like(shift), objective(margins, torch.zeros_like(shift))
        for _ in range(_HALVINGS):
            worse = objective(margins + rate * (change + shift), rate * (2 * along + rate * squared)) > before * (
                1 + 1e-7
            )
            if not worse.any():
                break
            rate = torch.where(worse, rate / 2, rate)
        weights.addcmul_(move, rate.float())
        margins, intercept = margins + rate * (change + shift), intercept + rate * shift
    return weights, intercept


def _conjugate_gradients(times: Callable, residual: Tensor, enough: Tensor) -> Tensor:
    """Solve a positive definite system for each column, until its residual is short enough."""
    solution, direction, squared = torch.zeros_like(residual), residual.clone(), _dots(residual, residual)
    for _ in range(_GRADIENT_STEPS):
        active = squared > enough**2
        if not active.any():
            break
        image = times(direction)
        rate = torch.where(active, squared / _dots(direction, image), 0)
        solution.addcmul_(direction, rate)
        residual.addcmul_(image, -rate)
        previous, squared = squared, _dots(residual, residual)
        torch.addcmul(residual, direction, torch.where(active, squared / previous, 0), out=direction)
    return solution
