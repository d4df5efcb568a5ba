"""TokenConcentration: the share of a classifier's evidence that lies in a few token positions."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics.checks import NotEnoughDataError
from earmetrics.concentration.attribution import Attribution, Classifier, OneHot, Ordinal, Rows
from earmetrics.concentration.held_out import NOTHING_LEARNT, HeldOut, assign_folds, fold_evidence, share_held_out
from earmetrics.concentration.inputs import ConcentrationOptions, Encoding, Evidence, checked_labels, token_grids

_ACCURACY_FOLD = 1  # Fold 0 is the largest, and in a small class would leave the least to train on.


def token_concentration(
    tokens: Tensor | Sequence[Tensor],
    labels: Tensor | Sequence[int] | Sequence[str],
    lengths: Tensor | Sequence[int] | None = None,
    *,
    top_k: int | None = None,
    evidence: Evidence = "paper",
    time_bins: int | None = None,
    codebooks: int | None = None,
    encoding: Encoding = "onehot",
    classifier: Any = None,
    seed: int = 0,
) -> Tensor:
    """The share of a classifier's evidence that the top positions hold.

    In the paper's share, a one-vs-rest logistic regression is fitted to all the clips, and a position's evidence is its
    mean |SHAP| on them. That depends on the number of clips and of codes, so compare the held-out share.

    See Okabe, Tanaka and Hariyama, "学習済み画像トークナイザによる音響信号の解釈可能性に関する基礎的検討" (A basic
    study on interpretability of acoustic signals using pretrained image tokenizers).

    Args:
        tokens: Integer ids: (clips, positions), (clips, codebooks, time), or a list of clips of any lengths.
        labels: A string or an integer for each clip.
        lengths: The real number of steps in each clip of a padded batch.
        top_k: The number of positions. Default: 40, or if there are fewer, 40 in every 128 of them.
        evidence: `"paper"`, or `"held-out"`: the covariance of a position's SHAP value with the true class, on
            cross-validation folds. Clips with the same tokens stay in one fold.
        time_bins: Cut every clip into so many equal parts, and take the token at the middle of each.
        codebooks: Keep only the first so many.
        encoding: `"onehot"` treats ids as categories; `"ordinal"` as standardised numbers, as the paper probably does.
        classifier: A scikit-learn classifier to copy and fit instead.
        seed: Of the folds, and of a classifier that has no `random_state`.

    Returns:
        A float32 scalar, from about `top_k / positions` to 1. The held-out share is NaN, with a warning, if the
        classifier has learnt nothing.

    Raises:
        ValueError: If an option is out of range, or the tokens and labels do not fit each other.
        NotEnoughDataError: If there is only one class, or the tokens never vary.

    Examples:
        >>> labels = torch.arange(40) % 2
        >>> tokens = torch.stack([labels, torch.arange(40)], dim=1)
        >>> token_concentration(tokens, labels, top_k=1, evidence="held-out")
        tensor(1.)
    """
    options = ConcentrationOptions(top_k, evidence, time_bins, codebooks, encoding, classifier, seed)
    grids = token_grids(tokens, lengths, options)
    clips = LabelledTokens(grids.flatten(1).numpy(force=True), checked_labels(labels, len(grids)), options)
    return torch.tensor(clips.concentration(), dtype=torch.float32, device=grids.device)


class CrossValidation(NamedTuple):
    """The accuracies are of one fold, and NaN if no class has two distinct clips."""

    held_out: HeldOut
    accuracy: float
    majority_accuracy: float


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A number for each integer row, to sort rows by their content."""
    return np.einsum("ij,j->i", rows, np.random.default_rng(0).integers(2**63, size=rows.shape[1]))


def _first_alike(keys: np.ndarray) -> np.ndarray:
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[groups]


def cumulative_share(importance: np.ndarray) -> np.ndarray:
    """The share held by the top 1, 2, ... positions, for (positions, classes) mean |SHAP|."""
    totals = np.sort(importance.sum(1))[::-1].cumsum()
    if totals[-1] < 1e-12:
        raise NotEnoughDataError("The tokens do not affect the classifier at all, so they have no shares.")
    return totals / totals[-1]


class LabelledTokens:
    """Clips in an order that depends only on their content, and what can be measured on them."""

    def __init__(self, ids: np.ndarray, labels: np.ndarray, options: ConcentrationOptions) -> None:
        self.options, self.top_k = options, options.top_of(ids.shape[1])
        self.classes, numbered = np.unique(labels, return_inverse=True)
        if len(self.classes) < 2:
            raise NotEnoughDataError(f"A classifier needs two classes, but the labels are {self.classes.tolist()}.")
        onehot = OneHot(ids)
        # The ids themselves only break ties, so relabelling the codebook keeps the order, and so the held-out clips.
        order = np.lexsort([row_hashes(ids), row_hashes(onehot.counts[onehot.cells]), numbered])
        self.tokens, self.labels, onehot.cells = ids[order], numbered[order], onehot.cells[order]
        self.design = onehot if options.encoding == "onehot" else Ordinal(self.tokens)

    @cached_property
    def originals(self) -> np.ndarray:
        """For each clip, the first one with the same tokens."""
        rows = np.ascontiguousarray(self.tokens)
        return _first_alike(rows.view(f"V{rows[0].nbytes}").ravel())

    def _fit(self, labels: np.ndarray, rows: Rows = slice(None)) -> Classifier:
        return Classifier(self.options.classifier, self.design, labels, rows, int(self.options.seed))

    def attribution(self) -> Attribution:
        return self._fit(self.labels).explain()

    def concentration(self) -> float:
        if self.options.evidence == "paper":
            return float(cumulative_share(self._fit(self.labels).importance())[self.top_k - 1])
        share = self.cross_validate().held_out.share.value
        if np.isnan(share):
            warnings.warn(f"TokenConcentration is NaN: {NOTHING_LEARNT}", stacklevel=3)
        return share

    def cross_validate(self) -> CrossValidation:
        folds = assign_folds(self.labels, self.originals, self.options.seed)
        evidence, accuracy, majority_accuracy = [], np.nan, np.nan
        for fold in np.unique(folds[folds >= 0]):
            held = np.flatnonzero(folds == fold)
            classifier, truth = self._fit(self.labels, folds != fold), self.labels[held]
            evidence.append(fold_evidence(classifier, held, truth, self.originals[held]))
            if fold == _ACCURACY_FOLD:
                accuracy = float((classifier.predict(held) == truth).mean())
                majority_accuracy = float(np.bincount(truth).max() / len(held))
        shape = self.tokens.shape[1], len(self.classes)
        return CrossValidation(share_held_out(evidence, shape, self.top_k), accuracy, majority_accuracy)

    def shuffled_curves(self, permutations: int) -> np.ndarray:
        """(permutations, positions) cumulative shares with the labels shuffled. Copies that share a label still do."""
        generator = np.random.default_rng(self.options.seed)
        distinct, copies = np.unique(
            _first_alike(self.originals * len(self.classes) + self.labels), return_inverse=True
        )
        fits = (self._fit(generator.permutation(self.labels[distinct])[copies]) for _ in range(permutations))
        return np.stack([cumulative_share(fit.importance()) for fit in fits])
