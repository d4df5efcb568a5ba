"""TokenConcentration: the share of a classifier's evidence that lies in a few token positions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from earmetrics.concentration.labelled import LabelledTokens
from earmetrics.concentration.labels import checked_labels
from earmetrics.concentration.options import ConcentrationOptions, Encoding, Evidence
from earmetrics.concentration.token_grids import token_grids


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

    As Okabe, Tanaka and Hariyama define it, a one-vs-rest logistic regression is fitted to all the clips, and a
    position's evidence is its mean |SHAP| on them. That share depends on the number of clips and of codes, so compare
    the held-out one.

    Args:
        tokens: Integer ids: (clips, positions), (clips, codebooks, time), or a list of clips of any lengths.
        labels: A string or an integer for each clip.
        lengths: The real number of steps in each clip of a padded batch.
        top_k: The number of positions. Default: 40, or if there are fewer, 40 in every 128 of them.
        evidence: `"paper"`, or `"held-out"`: the covariance of a position's SHAP value with the true class, on
            cross-validation folds.
        time_bins: Cut every clip into so many equal parts, and take the token at the middle of each.
        codebooks: Keep only the first so many.
        encoding: `"onehot"` treats ids as categories; `"ordinal"` as standardised numbers, as the paper probably does.
        classifier: A scikit-learn classifier to copy and fit instead.
        seed: Of the folds, and of a classifier that has no `random_state`.

    Returns:
        A float32 scalar, from about `top_k / positions` to 1. The held-out share is NaN, with a warning, if the
        classifier has learnt nothing.

    Examples:
        >>> labels = torch.arange(40) % 2
        >>> tokens = torch.stack([labels, torch.zeros_like(labels), torch.ones_like(labels)], dim=1)
        >>> token_concentration(tokens, labels, top_k=1, evidence="held-out")
        tensor(1.)
    """
    options = ConcentrationOptions(top_k, evidence, time_bins, codebooks, encoding, classifier, seed)
    grids = token_grids(tokens, lengths, options)
    clips = LabelledTokens(grids.flatten(1).numpy(force=True), checked_labels(labels, len(grids)), options)
    return torch.tensor(clips.concentration(), dtype=torch.float32, device=grids.device)
