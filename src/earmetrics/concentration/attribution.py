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
from earmetrics.concentration.solver import OneVsRest

_DENSE_CELLS = 2**24
_BACKGROUND = 50
_CPU = torch.device("cpu")


class Design(ABC):
    """Tokens as a classifier's features. A position owns one or more adjacent columns."""

    cells: np.ndarray
    """(clips, positions): what `encode` takes."""
    first_columns: np.ndarray
    width: int

    @abstractmethod
    def encode(self, cells: np.ndarray) -> Any: ...

    @abstractmethod
    def linear_shap(self, weights: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        """For (columns, classes) weights: the mean |SHAP| by position, and a function that gives all the values."""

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

    def linear_shap(self, weights: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        # A position's columns sum to its code's weight, less the mean of that over the background.
        shares = self.counts[:, None] / len(self.cells)
        values = weights - np.repeat(self.by_position(shares * weights), self.sizes, axis=0)
        return self.by_position(shares * np.abs(values)), partial(np.take, values, self.cells, axis=0)


class Ordinal(Design):
    """Each position's ids as one standardised number."""

    def __init__(self, tokens: np.ndarray) -> None:
        spread = tokens.std(0)
        self.cells = (tokens - tokens.mean(0)) / np.where(spread > 0, spread, 1)
        self.first_columns, self.width = np.arange(tokens.shape[1]), tokens.shape[1]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def linear_shap(self, weights: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        importance = np.abs(self.cells).mean(0)[:, None] * np.abs(weights)
        return importance, partial(np.multiply, self.cells[..., None], weights)


class Attribution(NamedTuple):
    """Mean |SHAP| as (positions, classes), the classes' expected outputs, and (clips, positions, classes) on demand."""

    importance: np.ndarray
    base_values: np.ndarray
    values: Callable[[], np.ndarray]


class Classifier:
    """The built-in classifier, or a copy of the user's, fitted to some rows. Labels count from 0 without gaps."""

    def __init__(self, template: Any, design: Design, labels: np.ndarray, rows: Any, seed: int) -> None:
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
        # A linear SVC also has `coef_`, but for pairs of classes.
        if hasattr(self.model, "coef_") and not hasattr(self.model, "dual_coef_"):
            weights = self._per_class(np.atleast_2d(self.model.coef_).T)
            importance, values = self.design.linear_shap(weights)
            means = np.asarray(self.design.encode(self.design.cells).mean(0)).ravel()
            intercepts = self._per_class(np.atleast_1d(self.model.intercept_))
            return Attribution(importance, means @ weights + intercepts, values)
        import shap

        is_trees = shap.TreeExplainer.supports_model_with_masker(self.model, None)
        with own_randomness(_CPU), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            every, base = self._explain_trees() if is_trees else self._explain_by_permutation()
        every = self._per_class(every)
        return Attribution(np.abs(every).mean(0), self._per_class(np.atleast_1d(base)), every.copy)

    def _per_class(self, outputs: np.ndarray) -> np.ndarray:
        """A binary model's one output speaks for the second class, and against the first."""
        return outputs if outputs.shape[-1] == self.classes else np.concatenate([-outputs, outputs], -1)

    def _explain_trees(self) -> tuple[np.ndarray, np.ndarray]:
        import shap

        explainer, cells = shap.TreeExplainer(self.model), self.design.cells
        step = max(1, _DENSE_CELLS // (self.design.width * self.classes))
        parts = (self._features(cells[k : k + step], dense=True) for k in range(0, len(cells), step))
        values = [self.design.by_position(np.atleast_3d(explainer.shap_values(part))) for part in parts]
        return np.concatenate(values), explainer.expected_value

    def _explain_by_permutation(self) -> tuple[np.ndarray, np.ndarray]:
        """Whole positions are the players, since the number of columns would make this far too slow."""
        import shap

        output = getattr(self.model, "predict_proba", None) or self.model.decision_function
        cells = self.design.cells.astype(float)
        background = cells[np.random.default_rng(self.seed).permutation(len(cells))[:_BACKGROUND]]
        explainer = shap.PermutationExplainer(lambda rows: output(self._features(rows)), background, seed=self.seed)
        explanation = explainer(cells, max_evals=2 * (2 * cells.shape[1] + 1), silent=True)
        return np.atleast_3d(explanation.values), explanation.base_values[0]


def _seeded_copy(template: Any, seed: int) -> Any:
    from sklearn.base import clone

    model = clone(template)
    unseeded = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return model.set_params(**dict.fromkeys(unseeded, seed))
