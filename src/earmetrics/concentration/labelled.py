"""What is measured on a set of labelled token sequences."""

from typing import Any, Literal, NamedTuple

import numpy as np

from earmetrics.checks import NotEnoughDataError, check_choice, check_integer
from earmetrics.concentration.attribution import Attribution, Classifier, OneHot, Ordinal

Encoding = Literal["onehot", "ordinal"]
_HELD_OUT_ONE_IN = 5


class ConcentrationOptions(NamedTuple):
    top_k: int
    encoding: Encoding
    classifier: Any
    seed: int


def concentration_options(
    top_k: int, encoding: Encoding, classifier: Any = None, seed: int = 0
) -> ConcentrationOptions:
    check_integer("top_k", top_k, 1)
    check_choice("encoding", encoding, ("onehot", "ordinal"))
    check_integer("seed", seed, 0, 2**32 - 1)
    if classifier is not None and not (hasattr(classifier, "fit") and hasattr(classifier, "get_params")):
        raise ValueError(f"`classifier` must be a scikit-learn estimator, but got {classifier!r}.")
    return ConcentrationOptions(int(top_k), encoding, classifier, int(seed))


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A number for each integer row, to sort rows by their content."""
    return np.einsum("ij,j->i", rows, np.random.default_rng(0).integers(2**63, size=rows.shape[1]))


def cumulative_share(importance: np.ndarray) -> np.ndarray:
    """The share held by the top 1, 2, ... positions, for (positions, classes) mean |SHAP|."""
    totals = np.sort(importance.sum(1))[::-1].cumsum()
    if totals[-1] < 1e-12:
        raise NotEnoughDataError("The tokens do not affect the classifier at all, so they have no shares.")
    return totals / totals[-1]


class LabelledTokens:
    """Clips in an order that depends only on their content, and what can be measured on them."""

    def __init__(self, ids: np.ndarray, labels: np.ndarray, options: ConcentrationOptions) -> None:
        self.options = options
        self.classes, numbered = np.unique(labels, return_inverse=True)
        if len(self.classes) < 2:
            raise NotEnoughDataError(f"A classifier needs two classes, but the labels are {self.classes.tolist()}.")
        onehot = OneHot(ids)
        # The ids themselves only break ties, so relabelling the codebook keeps the order, and so the held-out clips.
        order = np.lexsort([row_hashes(ids), row_hashes(onehot.counts[onehot.cells]), numbered])
        self.tokens, self.labels, onehot.cells = ids[order], numbered[order], onehot.cells[order]
        self.design = onehot if options.encoding == "onehot" else Ordinal(self.tokens)

    def _fit(self, labels: np.ndarray, rows: Any = slice(None)) -> Classifier:
        return Classifier(self.options.classifier, self.design, labels, rows, self.options.seed)

    def attribution(self) -> Attribution:
        return self._fit(self.labels).explain()

    def concentration(self) -> float:
        return float(cumulative_share(self.attribution().importance)[self.options.top_k - 1])

    def held_out_accuracy(self) -> tuple[float, float]:
        """The accuracy on a fifth of each class after fitting to the rest, and that of the largest class' label.

        A class of one clip is only trained on. Both are NaN if every class is.
        """
        generator = np.random.default_rng(self.options.seed)
        members = [generator.permutation(np.flatnonzero(self.labels == k)) for k in range(len(self.classes))]
        held = np.concatenate([rows[1::_HELD_OUT_ONE_IN] for rows in members])
        if not len(held):
            return np.nan, np.nan
        predicted = self._fit(self.labels, np.setdiff1d(np.arange(len(self.labels)), held)).predict(held)
        return float((predicted == self.labels[held]).mean()), float(np.bincount(self.labels[held]).max() / len(held))

    def shuffled_curves(self, permutations: int) -> np.ndarray:
        """(permutations, positions) cumulative shares with the labels shuffled."""
        generator = np.random.default_rng(self.options.seed)
        fits = (self._fit(generator.permutation(self.labels)) for _ in range(permutations))
        return np.stack([cumulative_share(fit.explain().importance) for fit in fits])
