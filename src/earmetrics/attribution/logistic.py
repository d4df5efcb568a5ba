"""One-vs-rest logistic regression, with all classes in each pass over the data.

The objective is that of scikit-learn's default: summed log loss plus half the squared weights, with a free intercept.
Weights are always a mix of the clips' features, so the solver keeps a coefficient for each clip, where one-hot features
have up to a hundred times as many columns. Arrays are (classes, clips).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_TOLERANCE, _NEWTON_STEPS, _GRADIENT_STEPS, _HALVINGS = 1e-6, 60, 250, 20
_CELLS_IN_A_BLOCK = 2**19

Product = Callable[[np.ndarray], np.ndarray]


class OneVsRest:
    """Takes a dense array or a SciPy sparse matrix."""

    def fit(self, features: Any, labels: np.ndarray) -> "OneVsRest":
        blocks = _column_blocks(features)
        with ThreadPoolExecutor() as pool:
            each = pool.map if len(blocks) > 1 else map

            def margins_of(mix: np.ndarray) -> np.ndarray:
                columns = np.ascontiguousarray(mix.T)
                total: Any = sum(each(lambda pair: pair[1] @ (pair[0] @ columns), blocks))
                return np.ascontiguousarray(total.T)

            mix, intercept = _newton(margins_of, (np.arange(labels.max() + 1)[:, None] == labels).astype(float))
        self.coef_, self.intercept_ = np.concatenate([block @ mix.T for block, _ in blocks]).T, intercept[:, 0]
        return self

    def predict(self, features: Any) -> np.ndarray:
        return (features @ self.coef_.T + self.intercept_).argmax(1)


def _column_blocks(features: Any) -> list[tuple[Any, Any]]:
    """Runs of columns as (columns, clips), and their transposes. SciPy's sparse products take one thread each."""
    if isinstance(features, np.ndarray):
        return [(features.T, features)]
    step = -(-features.shape[1] // -(-features.nnz // _CELLS_IN_A_BLOCK))
    columns = features.T.tocsr()
    blocks = (columns[start : start + step] for start in range(0, features.shape[1], step))
    return [(block, block.T) for block in blocks]


def _sums(values: np.ndarray) -> np.ndarray:
    return values.sum(1, keepdims=True)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _newton(margins_of: Product, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights' coefficients and the intercepts. `_dots(a, margins_of(b))` is the product of two mixes' weights."""

    def objective(mix: np.ndarray, margins: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        logits = margins + intercept
        losses = np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - targets * logits
        return _sums(losses) + _dots(mix, margins) / 2

    mix, margins = np.zeros_like(targets), np.zeros_like(targets)
    intercept = np.log(_sums(targets) / _sums(1 - targets))
    value = objective(mix, margins, intercept)
    for step in range(_NEWTON_STEPS):
        chance = (1 + np.tanh((margins + intercept) / 2)) / 2
        errors, curvature = chance - targets, chance * (1 - chance)
        shares = curvature / _sums(curvature)
        # Solving for the intercept first amounts to centring the columns, which also conditions the system.
        descent = shares * _sums(errors) - errors - mix
        descent_margins = margins_of(descent)
        size = np.sqrt(np.abs(_dots(descent, descent_margins)))
        if step == 0:
            enough = _TOLERANCE * np.maximum(size, 1)
        if (size <= enough).all():
            break
        move, change = _conjugate_gradients(
            margins_of, curvature, shares, descent, descent_margins, np.maximum(0.1 * size, enough / 2)
        )
        shift = -_sums(errors) / _sums(curvature) - _dots(shares, change)
        rate, before = np.ones_like(shift), value
        for _ in range(_HALVINGS):
            trial = mix + rate * move, margins + rate * change, intercept + rate * shift
            value = objective(*trial)
            if not (worse := value > before * (1 + 1e-12)).any():
                break
            rate[worse] /= 2
        mix, margins, intercept = trial
    return mix, intercept


def _conjugate_gradients(
    margins_of: Product,
    curvature: np.ndarray,
    shares: np.ndarray,
    residual: np.ndarray,
    residual_margins: np.ndarray,
    enough: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each class' Newton step and its margins. Carrying margins beside each mix leaves one product an iteration."""
    solution, solution_margins = np.zeros_like(residual), np.zeros_like(residual)
    direction, direction_margins, squared = residual, residual_margins, _dots(residual, residual_margins)
    for _ in range(_GRADIENT_STEPS):
        active = squared > enough**2
        if not active.any():
            break
        image = direction + curvature * (direction_margins - _dots(shares, direction_margins))
        rate = np.divide(squared, _dots(image, direction_margins), out=np.zeros_like(squared), where=active)
        solution += rate * direction
        solution_margins += rate * direction_margins
        residual = residual - rate * image
        residual_margins = margins_of(residual)
        previous, squared = squared, _dots(residual, residual_margins)
        kept = np.divide(squared, previous, out=np.zeros_like(squared), where=active)
        direction, direction_margins = residual + kept * direction, residual_margins + kept * direction_margins
    return solution, solution_margins
