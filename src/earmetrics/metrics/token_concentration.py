"""TokenConcentration as a metric."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, load_clips, split_batch
from earmetrics._networks.sharing import SharedNetwork
from earmetrics.concentration.labelled import Encoding, LabelledTokens, concentration_options
from earmetrics.concentration.share import checked_labels, checked_tokens
from earmetrics.concentration.summary import TokenConcentrationSummary, summarise_concentration
from earmetrics.concentration.tokenizers.loading import TokenizerRecipe, tokenizer_recipe
from earmetrics.metrics.base import EarMetric, State


class TokenConcentration(EarMetric[TokenConcentrationSummary]):
    """The share of a classifier's evidence that lies in the top token positions (Okabe, Tanaka and Hariyama).

    Read it beside `summary(permutations=39)`: labels unrelated to the tokens give far more than an equal share.

    Args:
        top_k: The number of positions.
        tokenizer: With one, `update` takes audio. It is `"kmeans"`, a TiTok such as `"titok-b64"`, a One-D-Piece
            such as `"one-d-piece-b"`, or a callable from (1, time) to integer ids.
        sample_rate: Of tensors and arrays, and what files are resampled to. The built-in tokenizers need it.
        encoding: `"onehot"` treats ids as categories; `"ordinal"` as standardised numbers, as the paper probably does.
        classifier: A scikit-learn classifier to copy and fit, instead of one-vs-rest logistic regression.
        seed: Of the held-out split, the shuffles, and a classifier that has no `random_state`.
        weights: A local checkpoint or folder, instead of the download.
        dtype: Of the tokenizer's matrix products.
        kwargs: The options of `torchmetrics.Metric`.

    Example:
        >>> labels = torch.arange(40) % 2
        >>> metric = TokenConcentration(top_k=1)
        >>> metric.update(torch.stack([torch.zeros_like(labels), labels], dim=1), labels)
        >>> metric.summary().top_positions
        {0: '2', 1: '2'}
    """

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        top_k: int = 40,
        tokenizer: str | Callable | None = None,
        sample_rate: int | None = None,
        encoding: Encoding = "onehot",
        classifier: Any = None,
        seed: int = 0,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        **kwargs: Any,
    ) -> None:
        options, recipe = concentration_options(top_k, encoding, classifier, seed), None
        if tokenizer is not None:
            recipe = tokenizer_recipe(tokenizer, sample_rate, weights, dtype, top_k)
        elif (weights, sample_rate, dtype) != (None, None, torch.float32):
            raise ValueError("`weights`, `sample_rate` and `dtype` need a `tokenizer`.")
        states = {
            "tokens": State(recipe.row_dtype if recipe else torch.int64, "rows"),
            "labels": State(torch.int64, "rows"),
        }
        network = SharedNetwork(TokenizerRecipe.load, recipe) if recipe else None
        settings = options._asdict() | (recipe._asdict() if recipe else {"source": None})
        super().__init__(states, settings, network, **kwargs)
        self.options = options

    @property
    def recipe(self) -> TokenizerRecipe | None:
        # Only the network keeps it, or `clone` would copy the user's model.
        return self._network.options if self._network else None

    def update(self, tokens: Audio, labels: Any, lengths: Lengths = None) -> None:
        """Add labelled clips.

        Args:
            tokens: (batch, positions) integer ids. With a tokenizer, audio in any form of `AudioBERTScore`.
            labels: (batch,) integers, which need not be consecutive.
            lengths: The real number of samples in each clip of a padded batch.
        """
        if self.recipe is None or self._network is None:
            if lengths is not None:
                raise ValueError("`lengths` is for audio, which needs a `tokenizer`.")
            rows, labels = checked_tokens(tokens, labels, self.options.top_k)
        else:
            named = split_batch(tokens, "waveforms", lengths, self.recipe.sample_rate)
            labels = checked_labels(labels, len(named))
            if not named:
                return
            tokenizer = self._network.get(self.device)
            clips = load_clips(named, tokenizer.audio_format.or_at(self.recipe.sample_rate), self.device)
            rows = tokenizer.rows([clip.samples for clip in clips])
            if rows.dtype == torch.int64:
                checked_tokens(rows, labels, self.options.top_k)
        if len(labels):
            self._accumulate(tokens=rows.clone(), labels=labels.clone())

    def _labelled(self) -> LabelledTokens:
        rows, labels = (self._total(name).numpy(force=True) for name in ("tokens", "labels"))
        return LabelledTokens(self.recipe.tokens(rows) if self.recipe else rows, labels, self.options)

    def _value(self) -> Tensor:
        return torch.tensor(self._labelled().concentration(), dtype=torch.float64)

    def summary(self, *, permutations: int = 0) -> TokenConcentrationSummary:
        """Return where the evidence lies. Like `compute`, call it on every rank.

        Args:
            permutations: The number of label shuffles for the baseline and the p-value, such as 39.
        """
        with self._summarising():
            return summarise_concentration(self._labelled(), self.recipe.positions if self.recipe else (), permutations)
