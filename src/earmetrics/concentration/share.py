"""TokenConcentration: the share of a classifier's evidence that lies in a few token positions."""

from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.concentration.labelled import Encoding, LabelledTokens, concentration_options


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
    clips = LabelledTokens(tokens.numpy(force=True), labels.numpy(force=True), options)
    return torch.tensor(clips.concentration(), dtype=torch.float32, device=tokens.device)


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
