"""Evidence measured on clips that the classifier has not seen.

A position's evidence is the covariance of its SHAP value with the true class, summed over the classes. A position that
holds only noise still gets SHAP values, but on unseen clips they are unrelated to the class, so it averages zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earmetrics._utils.statistics import Estimate
from earmetrics.concentration.attribution import Classifier

FOLDS = 5
NOTHING_LEARNT = (
    "The classifier has learnt nothing that holds on unseen clips, or too few clips have distinct tokens to show it."
)
_VALUES_AT_ONCE = 2**22
_FEWEST_CLIPS = 20  # With fewer, the folds are so small that noise too often passes for evidence.
# A clip counts twice: it is scored in its own fold, and trained on in the others. The spread between clips shows only
# the first, and the second is as large.
_REUSE = 2


class FoldEvidence(NamedTuple):
    """The terms of one fold's covariances, summed two ways: (its clips, positions) and (positions, classes).

    Copies of a clip share one row, since they are one piece of evidence. `clips` counts them all.
    """

    by_clip: np.ndarray
    by_class: np.ndarray
    clips: int


class HeldOut(NamedTuple):
    """The share of the top positions, the cumulative curve, and the evidence as (positions, classes).

    The first two are NaN where nothing is learnt.
    """

    share: Estimate
    curve: np.ndarray
    per_class: np.ndarray


def assign_folds(labels: np.ndarray, originals: np.ndarray, seed: int) -> np.ndarray:
    """Each clip's fold, with every class dealt evenly, and each clip in the fold of its original.

    A class that would lie in one fold could not be learnt without it, so its clips are in none, and only trained on.
    """
    generator, classes = np.random.default_rng(seed), range(labels.max() + 1)
    folds, is_original = np.full(len(labels), -1), originals == np.arange(len(labels))
    for label in classes:
        members = generator.permutation(np.flatnonzero(is_original & (labels == label)))
        folds[members] = np.arange(len(members)) % FOLDS
    for label in classes:
        members = originals[labels == label]
        if np.ptp(folds[members]) == 0:
            folds[members] = -1
    return folds[originals]


def fold_evidence(classifier: Classifier, rows: np.ndarray, labels: np.ndarray, originals: np.ndarray) -> FoldEvidence:
    """For the clips `rows`, with their `labels` and `originals`, and a classifier that was fitted without them."""
    shap_values, positions = classifier.explainer(), classifier.design.cells.shape[1]
    truth = (labels[:, None] == np.arange(classifier.classes)).astype(float)
    truth -= truth.mean(0)
    by_clip = np.empty((len(rows), positions))
    by_class, sums = np.zeros((2, positions, classifier.classes))
    step = max(1, _VALUES_AT_ONCE // by_class.size)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        values = shap_values(rows[part])
        by_clip[part] = np.einsum("ipk,ik->ip", values, truth[part])
        by_class += np.einsum("ipk,ik->pk", values, truth[part])
        sums += values.sum(0)
    # Centring the values changes no total, but takes their mean out of the spread between clips.
    by_clip -= truth @ sums.T / len(rows)
    distinct, groups = np.unique(originals, return_inverse=True)
    by_original = np.zeros((len(distinct), positions))
    np.add.at(by_original, groups, by_clip)
    return FoldEvidence(by_original, by_class, len(rows))


def share_held_out(folds: Sequence[FoldEvidence], shape: tuple[int, int], top_k: int) -> HeldOut:
    """Pool the folds. `shape` is (positions, classes)."""
    nothing = Estimate(np.nan, np.nan, np.nan), np.full(shape[0], np.nan)
    if not folds:
        return HeldOut(*nothing, np.zeros(shape))
    by_clip = np.concatenate([fold.by_clip for fold in folds])
    per_class = np.sum([fold.by_class for fold in folds], 0) / sum(fold.clips for fold in folds)
    totals = by_clip.sum(1)
    if len(totals) < _FEWEST_CLIPS or not totals.mean() > max(_margin(totals), 1e-12):
        return HeldOut(*nothing, per_class)

    # The top positions of a noisy ranking owe some of their lead to luck, so each fold is measured under a ranking
    # that leaves its clips out. They go twice: for being scored, and for being trained on.
    evidence = by_clip.sum(0)
    ranked = np.concatenate([_by_rank(fold.by_clip, evidence - _REUSE * fold.by_clip.sum(0)) for fold in folds])
    curve = (ranked.sum(0).cumsum() / totals.sum()).clip(0, 1)
    fair = _ratio(ranked[:, :top_k].sum(1), totals)
    hindsight = _ratio(_by_rank(by_clip, evidence)[:, :top_k].sum(1), totals)
    # The fair ranking can miss good positions, so the interval reaches up to that of hindsight. And the classifier
    # leans on the positions that were lucky in training, by at most what hindsight gains from luck in scoring.
    luck = max(hindsight.value - fair.value, 0)
    low, high = np.clip([fair.low - luck, max(fair.high, hindsight.high)], 0, 1).tolist()
    value = float(curve[top_k - 1])
    return HeldOut(Estimate(value, min(low, value), max(high, value)), curve, per_class)


def _by_rank(by_clip: np.ndarray, merit: np.ndarray) -> np.ndarray:
    return by_clip[:, np.argsort(-merit, kind="stable")]


def _ratio(parts: np.ndarray, totals: np.ndarray) -> Estimate:
    """The ratio of two means, with the delta method's interval."""
    ratio = parts.sum() / totals.sum()
    margin = _margin(parts - ratio * totals) / totals.mean()
    return Estimate(ratio, ratio - margin, ratio + margin)


def _margin(terms: np.ndarray) -> float:
    """Half of the 95% interval of the mean of a term for each clip."""
    from scipy.special import stdtrit

    return _REUSE * stdtrit(len(terms) - 1, 0.975) * terms.std(ddof=1) / np.sqrt(len(terms))
