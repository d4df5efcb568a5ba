"""TokenConcentration: the share of a classifier's evidence that lies in a few token positions."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics.checks import NotEnoughDataError, check_choice, check_integer
from earmetrics.functional.attribution import Attribution, Classifier, OneHot, Ordinal
from earmetrics.runtime import as_integers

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


def token_concentration(
    tokens: Tensor,
    labels: Tensor,
    *,
    top_k: int = 40,
    encoding: Encoding = "onehot",
    classifier: Any = None,
    seed: int = 0,
) -> Tensor:
    """The share of all |SHAP| that the top positions hold, as Okabe, Tanaka and Hariyama define it.

    A one-vs-rest logistic regression is fitted to all the clips and explained on them, with all as the background.

    Args:
        tokens: (clips, positions) integer ids.
        labels: (clips,) integers, which need not be consecutive.
        top_k: The number of positions.
        encoding: `"onehot"` treats ids as categories; `"ordinal"` as standardised numbers, as the paper probably does.
        classifier: A scikit-learn classifier to copy and fit instead.
        seed: For a classifier that has no `random_state` of its own.

    Returns:
        A float32 scalar, from `top_k / positions` to 1.

    Example:
        >>> labels = torch.arange(40) % 2
        >>> tokens = torch.stack([labels, torch.zeros_like(labels), torch.ones_like(labels)], dim=1)
        >>> token_concentration(tokens, labels, top_k=1)
        tensor(1.)
    """
    options = concentration_options(top_k, encoding, classifier, seed)
    tokens, labels = checked_tokens(tokens, labels, top_k)
    return torch.tensor(Study(tokens, labels, options).concentration(), dtype=torch.float32, device=tokens.device)


def checked_labels(labels: Tensor, count: int) -> Tensor:
    labels = as_integers("labels", labels)
    if labels.ndim > 1 or labels.numel() != count:
        raise ValueError(f"`labels` must have one entry for each of {count} clips, but is {tuple(labels.shape)}.")
    return labels.reshape(count)


def checked_tokens(tokens: Any, labels: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    if isinstance(tokens, list | tuple) and tokens and isinstance(tokens[0], Tensor):
        if len(shapes := {tuple(row.shape) for row in tokens}) > 1:
            raise ValueError(f"`tokens` must be in rows of equal length, but has the shapes {sorted(shapes)}.")
        tokens = torch.stack(tokens)
    tokens = as_integers("tokens", tokens)
    if tokens.ndim != 2:
        raise ValueError(f"`tokens` must be (clips, positions), but is {tuple(tokens.shape)}.")
    if top_k > tokens.shape[1]:
        raise ValueError(f"`top_k` is {top_k}, but there are only {tokens.shape[1]} positions.")
    return tokens, checked_labels(labels, len(tokens))


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A number for each integer row, to sort rows by their content."""
    return np.einsum("ij,j->i", rows, np.random.default_rng(0).integers(2**63, size=rows.shape[1]))


def cumulative_share(importance: np.ndarray) -> np.ndarray:
    """The share held by the top 1, 2, ... positions, for (positions, classes) mean |SHAP|."""
    totals = np.sort(importance.sum(1))[::-1].cumsum()
    if totals[-1] < 1e-12:
        raise NotEnoughDataError("The tokens do not affect the classifier at all, so they have no shares.")
    return totals / totals[-1]


class Study:
    """Clips in an order that depends only on their content, and what can be measured on them."""

    def __init__(self, tokens: Tensor, labels: Tensor, options: ConcentrationOptions) -> None:
        ids, self.options = tokens.cpu().numpy(), options
        self.classes, numbered = np.unique(labels.cpu().numpy(), return_inverse=True)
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
