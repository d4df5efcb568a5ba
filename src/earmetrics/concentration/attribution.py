"""Fits a classifier to token sequences and gives each position its SHAP values."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from earmetrics._utils.runtime import own_randomness

_DENSE_CELLS = 2**24
_BACKGROUND = 50
_CPU = torch.device("cpu")

Rows = np.ndarray | slice
ShapValues = Callable[[Rows], np.ndarray]
"""Gives the (clips, positions, classes) SHAP values of some of the clips."""


class Design(ABC):
    """Tokens as a classifier's features. A position owns one or more adjacent columns."""

    cells: np.ndarray
    """(clips, positions): what `encode` takes."""
    first_columns: np.ndarray
    width: int

    @abstractmethod
    def encode(self, cells: np.ndarray) -> Any: ...

    @abstractmethod
    def linear_shap(self, weights: np.ndarray) -> ShapValues:
        """The SHAP values under (columns, classes) weights."""

    @abstractmethod
    def linear_importance(self, weights: np.ndarray) -> np.ndarray:
        """Their mean magnitude over all the clips, (positions, classes), without forming them."""

    def by_position(self, columns: np.ndarray) -> np.ndarray:
        """Sum (..., columns, classes) over each position's columns."""
        return np.add.reduceat(columns, self.first_columns, axis=-2)


class OneHot(Design):
    """A column for each code that occurs at a position. Other columns would have weight and SHAP value zero."""

    def __init__(self, tokens: np.ndarray) -> None:
        found = [np.unique(position, return_inverse=True, return_counts=True) for position in tokens.T]
        self.sizes = np.array([len(codes) for codes, _, _ in found])
        self.first_columns, self.width = self.sizes.cumsum() - self.sizes, int(self.sizes.sum())
        self.cells = (np.stack([ranks for _, ranks, _ in found], 1) + self.first_columns).astype(np.int32)
        self.counts = np.concatenate([counts for _, _, counts in found])

    def encode(self, cells: np.ndarray) -> Any:
        from scipy.sparse import csr_matrix

        starts = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
        return csr_matrix((np.ones(cells.size), cells.ravel().astype(np.int32), starts), (len(cells), self.width))

    def linear_shap(self, weights: np.ndarray) -> ShapValues:
        return partial(_look_up, self._centred(weights), self.cells)

    def linear_importance(self, weights: np.ndarray) -> np.ndarray:
        return self._mean_by_position(np.abs(self._centred(weights)))

    def _centred(self, weights: np.ndarray) -> np.ndarray:
        """A position's columns sum to its code's weight, less the mean of that over the background."""
        return weights - np.repeat(self._mean_by_position(weights), self.sizes, axis=0)

    def _mean_by_position(self, columns: np.ndarray) -> np.ndarray:
        from scipy.sparse import csr_matrix

        starts = np.append(self.first_columns, self.width)
        return csr_matrix((self.counts / len(self.cells), np.arange(self.width), starts)) @ columns


class Ordinal(Design):
    """Each position's ids as one standardised number."""

    def __init__(self, tokens: np.ndarray) -> None:
        spread = tokens.std(0)
        self.cells = (tokens - tokens.mean(0)) / np.where(spread > 0, spread, 1)
        self.first_columns, self.width = np.arange(tokens.shape[1]), tokens.shape[1]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def linear_shap(self, weights: np.ndarray) -> ShapValues:
        return partial(_scale, weights, self.cells)

    def linear_importance(self, weights: np.ndarray) -> np.ndarray:
        return np.abs(self.cells).mean(0)[:, None] * np.abs(weights)


def _look_up(table: np.ndarray, cells: np.ndarray, rows: Rows) -> np.ndarray:
    return table.take(cells[rows], axis=0)


def _scale(weights: np.ndarray, cells: np.ndarray, rows: Rows) -> np.ndarray:
    return cells[rows][..., None] * weights


class OneVsRest:
    """The built-in classifier: a logistic regression for each class, L2 with C = 1, and a free intercept."""

    def fit(self, features: Any, labels: np.ndarray) -> OneVsRest:
        """Labels count from 0 without gaps."""
        from scipy.sparse import issparse
        from sklearn import config_context
        from sklearn.linear_model import LogisticRegression

        basis = _basis(features) if issparse(features) else None
        features = features if basis is None else features @ basis
        # Of two classes, one's regression is the other's with the signs changed.
        targets = [1] if labels.max() == 1 else range(labels.max() + 1)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            # On one-hot features, lbfgs takes three times as long and stops ten times as far from the optimum.
            fits = [LogisticRegression(solver="newton-cg", tol=1e-6).fit(features, labels == k) for k in targets]
        self.coef_ = np.concatenate([fit.coef_ for fit in fits])
        self.coef_ = self.coef_ if basis is None else self.coef_ @ basis.T
        self.intercept_ = np.concatenate([fit.intercept_ for fit in fits])
        if len(fits) == 1:
            self.coef_, self.intercept_ = (np.concatenate([-part, part]) for part in (self.coef_, self.intercept_))
        return self

    def predict(self, features: Any) -> np.ndarray:
        return (features @ self.coef_.T + self.intercept_).argmax(1)


def _basis(one_hot: Any) -> Any:
    """Orthonormal (columns, fewer) directions among which the solution lies.

    The codes that only one clip has all get the same weight, so they can share a column. With a large vocabulary that
    is most of them.
    """
    from scipy.sparse import csr_matrix

    clips, columns = one_hot.shape
    counts = np.bincount(one_hot.indices, minlength=columns)
    shared, lone = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
    owners = (one_hot.T @ np.arange(clips))[lone].astype(int)
    scales = np.concatenate([np.ones(len(shared)), np.bincount(owners)[owners] ** -0.5])
    places = np.concatenate([shared, lone]), np.concatenate([np.arange(len(shared)), len(shared) + owners])
    return csr_matrix((scales, places), (columns, len(shared) + clips))


class Attribution(NamedTuple):
    """Mean |SHAP| as (positions, classes), the classes' expected outputs, and (clips, positions, classes) on demand."""

    importance: np.ndarray
    base_values: np.ndarray
    values: ShapValues


class Classifier:
    """The built-in classifier, or a copy of the user's, fitted to some rows. Labels count from 0 without gaps."""

    def __init__(self, template: Any, design: Design, labels: np.ndarray, rows: Rows, seed: int) -> None:
        self.design, self.classes, self.seed = design, labels.max() + 1, seed
        # Many of users' classifiers take no sparse input.
        self.dense = template is not None and len(labels) * design.width <= _DENSE_CELLS
        self.model: Any = OneVsRest() if template is None else _seeded_copy(template, seed)
        with nullcontext() if template is None else own_randomness(_CPU):
            self.model.fit(self._features(design.cells[rows]), labels[rows])

    def _features(self, cells: np.ndarray, dense: bool = False) -> Any:
        features = self.design.encode(cells)
        return features.toarray() if (dense or self.dense) and hasattr(features, "toarray") else features

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.model.predict(self._features(self.design.cells[rows]))

    def explain(self) -> Attribution:
        if (weights := self._weights()) is not None:
            means = np.asarray(self.design.encode(self.design.cells).mean(0)).ravel()
            base_values = means @ weights + self._per_class(np.atleast_1d(self.model.intercept_))
            return Attribution(self.design.linear_importance(weights), base_values, self.design.linear_shap(weights))
        every, base_values = self._library_shap(slice(None))
        return Attribution(np.abs(every).mean(0), base_values, partial(_look_up, every, np.arange(len(every))))

    def importance(self) -> np.ndarray:
        """The mean |SHAP| alone."""
        weights = self._weights()
        return self.explain().importance if weights is None else self.design.linear_importance(weights)

    def explainer(self) -> ShapValues:
        """Explains only the clips that it is asked for."""
        weights = self._weights()
        return (lambda rows: self._library_shap(rows)[0]) if weights is None else self.design.linear_shap(weights)

    def _weights(self) -> np.ndarray | None:
        """(columns, classes), if the model is linear. A linear SVC also has `coef_`, but for pairs of classes."""
        if not hasattr(self.model, "coef_") or hasattr(self.model, "dual_coef_"):
            return None
        return np.ascontiguousarray(self._per_class(np.atleast_2d(self.model.coef_).T))

    def _library_shap(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        import shap

        is_trees = shap.TreeExplainer.supports_model_with_masker(self.model, None)
        explain = self._explain_trees if is_trees else self._explain_by_permutation
        with own_randomness(_CPU), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            values, base_values = explain(self.design.cells[rows])
        return self._per_class(values), self._per_class(np.atleast_1d(base_values))

    def _per_class(self, outputs: np.ndarray) -> np.ndarray:
        """A binary model's one output speaks for the second class, and against the first."""
        return outputs if outputs.shape[-1] == self.classes else np.concatenate([-outputs, outputs], -1)

    def _explain_trees(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        import shap

        explainer = shap.TreeExplainer(self.model)
        step = max(1, _DENSE_CELLS // (self.design.width * self.classes))
        parts = (self._features(cells[k : k + step], dense=True) for k in range(0, len(cells), step))
        values = [self.design.by_position(np.atleast_3d(explainer.shap_values(part))) for part in parts]
        return np.concatenate(values), explainer.expected_value

    def _explain_by_permutation(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whole positions are the players, since the number of columns would make this far too slow."""
        import shap

        output = getattr(self.model, "predict_proba", None) or self.model.decision_function
        drawn = np.random.default_rng(self.seed).permutation(len(self.design.cells))[:_BACKGROUND]
        cells, background = cells.astype(float), self.design.cells[drawn].astype(float)
        explainer = shap.PermutationExplainer(lambda rows: output(self._features(rows)), background, seed=self.seed)
        explanation = explainer(cells, max_evals=2 * (2 * cells.shape[1] + 1), silent=True)
        return np.atleast_3d(explanation.values), explanation.base_values[0]


def _seeded_copy(template: Any, seed: int) -> Any:
    from sklearn.base import clone

    model = clone(template)
    unseeded = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return model.set_params(**dict.fromkeys(unseeded, seed))
