"""TokenConcentration as a metric."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, split_batch
from earmetrics._audio.clips import load_clips
from earmetrics._networks.sharing import SharedNetwork
from earmetrics.checks import check_integer
from earmetrics.concentration.inputs import (
    PAPER_TOP_K,
    ConcentrationOptions,
    Encoding,
    Evidence,
    checked_labels,
    pack_names,
    token_grids,
    unpack_names,
)
from earmetrics.concentration.layout import Layout, codebook_layout
from earmetrics.concentration.share import LabelledTokens
from earmetrics.concentration.summary import TokenConcentrationSummary, summarise_concentration
from earmetrics.concentration.tokenizers.loading import TokenizerRecipe, tokenizer_recipe
from earmetrics.metrics.base import CLAIMS, EarMetric, State
from earmetrics.metrics.items import Ids, claims, first_of_each, item_numbers, number_of, unknown_claims

_MIXED_LABELS = "`labels` must be all strings or all integers, in every batch and on every rank."


class TokenConcentration(EarMetric[TokenConcentrationSummary]):
    """The share of a classifier's evidence that lies in the top token positions.

    The paper's share depends on the number of clips and of codes. To compare tokenizers or data sets, use
    `evidence="held-out"`. `summary()` holds both, and where the evidence lies.

    See Okabe, Tanaka and Hariyama, "学習済み画像トークナイザによる音響信号の解釈可能性に関する基礎的検討" (A basic
    study on interpretability of acoustic signals using pretrained image tokenizers).

    Args:
        top_k: The number of positions. Default: 40, or if there are fewer, 40 in every 128 of them.
        evidence: `"paper"` is a position's mean |SHAP| in sample. `"held-out"` is the covariance of its SHAP value
            with the true class on cross-validation folds, whose share is NaN if the classifier has learnt nothing.
        tokenizer: With one, `update` takes audio. It is `"kmeans"`, a TiTok such as `"titok-b64"`, a One-D-Piece
            such as `"one-d-piece-b"`, a transformers codec or its hub name or folder, or a callable from (1, time)
            to integer ids with time last.
        sample_rate: Of tensors and arrays, and what files are resampled to. k-means, TiTok and One-D-Piece need it.
        time_bins: For clips of different lengths: cut each into so many equal parts, and take the token at the
            middle of each.
        codebooks: Keep only the first so many.
        encoding: `"onehot"` treats ids as categories; `"ordinal"` as standardised numbers, as the paper probably does.
        classifier: A scikit-learn classifier to copy and fit, instead of one-vs-rest logistic regression.
        seed: Of the k-means codebook, the folds, the shuffles, and a classifier that has no `random_state`.
        weights: A local checkpoint or folder, instead of the download.
        dtype: Of the tokenizer's matrix products.
        kwargs: The options of `torchmetrics.Metric`.

    Raises:
        ValueError: If an option is out of range, or does not apply to the tokenizer.

    Examples:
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
        top_k: int | None = None,
        evidence: Evidence = "paper",
        tokenizer: str | os.PathLike | Callable | None = None,
        sample_rate: int | None = None,
        time_bins: int | None = None,
        codebooks: int | None = None,
        encoding: Encoding = "onehot",
        classifier: Any = None,
        seed: int = 0,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        **kwargs: Any,
    ) -> None:
        options = ConcentrationOptions(top_k, evidence, time_bins, codebooks, encoding, classifier, seed)
        recipe = None
        if tokenizer is not None:
            recipe = tokenizer_recipe(tokenizer, sample_rate, weights, dtype, top_k or 1, codebooks)
        elif (weights, sample_rate, dtype) != (None, None, torch.float32):
            raise ValueError("`weights`, `sample_rate` and `dtype` need a `tokenizer`.")
        if recipe and recipe.is_of_images and (time_bins or codebooks):
            raise ValueError(f"{tokenizer} puts every clip on one grid, and takes no `time_bins` or `codebooks`.")
        states = {
            "tokens": State(recipe.row_dtype if recipe else torch.int64, "rows"),
            "labels": State(torch.int64, "rows"),
            "items": State(torch.int64, "rows"),
            "label_names": State(torch.uint8, "rows"),
            # Tokens are kept flat. This is (1, codebooks), and only its shape counts.
            "codebook_axis": State(torch.uint8, "max"),
            **CLAIMS,
        }
        network = SharedNetwork(TokenizerRecipe.load, recipe) if recipe else None
        settings = vars(options) | {"top_k": top_k or PAPER_TOP_K} | (recipe._asdict() if recipe else {"source": None})
        super().__init__(states, settings, network, **kwargs)
        self.options = options

    @property
    def recipe(self) -> TokenizerRecipe | None:
        # Only the network keeps it, or `clone` would copy the user's model.
        return self._network.options if self._network else None

    def update(self, tokens: Audio, labels: Any, lengths: Lengths = None, *, ids: Ids = None) -> None:
        """Add labelled clips.

        Args:
            tokens: Integer ids: (batch, positions), (batch, codebooks, time), or a list of clips of any lengths.
                With a tokenizer, audio in any form of `AudioBERTScore`.
            labels: A string or an integer for each clip.
            lengths: The real length of each clip of a padded batch: in steps of tokens, or in samples of audio.
            ids: An integer or string for each clip. An item that a sampler repeats then counts once.

        Raises:
            ValueError: If a clip or label is not valid, or clips differ in their positions. No clip is then added.
            WeightsError: If the tokenizer's weights cannot be downloaded or read.
        """
        if self.recipe is None:
            grids = token_grids(tokens, lengths, self.options)
            labels = checked_labels(labels, len(grids))
            if len(labels):
                self._add(grids, labels, ids)
            return
        named = split_batch(tokens, "waveforms", lengths, self.recipe.sample_rate)
        labels = checked_labels(labels, len(named))
        if named and self._network:
            tokenizer = self._network.get(self.device)
            clips = load_clips(named, tokenizer.audio_format.or_at(self.recipe.sample_rate), self.device)
            rows = tokenizer.rows(clips)
            self._add(rows[:, None] if self.recipe.is_of_images else token_grids(rows, None, self.options), labels, ids)

    def _add(self, grids: Tensor, labels: np.ndarray, ids: Ids) -> None:
        """Grids are (clips, codebooks, time), with one more axis for the patches of k-means."""
        batch = {"tokens": grids.flatten(1, 2).clone(), "codebook_axis": torch.zeros(1, grids.shape[1])}
        batch["items"] = item_numbers(ids, len(labels))
        if ids is not None:
            classes = list(map(number_of, labels.tolist()))
            data = map(number_of, grids.numpy(force=True), classes, strict=True)
            batch["claims"] = claims(batch["items"], data, classes)
        if labels.dtype == object:
            batch["label_names"] = pack_names(labels)
        else:
            batch["labels"] = torch.tensor(labels)
        self._accumulate(**batch)

    def _check(self, incoming: Mapping[str, Any]) -> None:
        if all(getattr(self, name) or incoming[name] for name in ("labels", "label_names")):
            raise ValueError(_MIXED_LABELS)
        if len(widths := {part.shape[1] for part in (*self.metric_state["tokens"], *incoming["tokens"])}) > 1:
            raise ValueError(
                f"Every clip needs as many positions, but they have {min(widths)} and {max(widths)}. "
                "`time_bins` puts clips of different lengths on one grid."
            )

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        states.setdefault("items", [torch.zeros(len(part), dtype=torch.int64) for part in states["tokens"]])
        states.setdefault("claims", unknown_claims(states["items"]))

    def _counted(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's row, and which of all the rows those are."""
        counts = first_of_each(self._total("items"))
        return self._total("tokens")[counts].numpy(force=True), counts.numpy(force=True)

    def _labelled(self) -> LabelledTokens:
        has_numbers, has_names = (bool(getattr(self, name)) for name in ("labels", "label_names"))
        if has_numbers and has_names:
            raise ValueError(_MIXED_LABELS)
        labels = unpack_names(self._total("label_names")) if has_names else self._total("labels").numpy(force=True)
        rows, counts = self._counted()
        return LabelledTokens(
            self.recipe.tokens(rows, self.options.seed) if self.recipe else rows, labels[counts], self.options
        )

    def _layout(self) -> Layout:
        rows, _ = self._counted()
        if self.recipe and self.recipe.is_of_images:
            return self.recipe.image_layout(rows)
        codebooks = self._total("codebook_axis").shape[1] if self.metric_state["codebook_axis"] else 1
        return codebook_layout(codebooks, rows.shape[1] // codebooks, self.options.time_bins is not None)

    def _value(self) -> Tensor:
        return torch.tensor(self._labelled().concentration(), dtype=torch.float64)

    def summary(self, *, permutations: int = 0) -> TokenConcentrationSummary:
        """Return both shares, and where the evidence lies. Like `compute`, call it on every rank.

        Args:
            permutations: How many label shuffles, such as 39, give the paper's share a baseline and a p-value.

        Raises:
            NotEnoughDataError: If there are fewer than two classes, or the tokens never vary.
        """
        check_integer("permutations", permutations, 0, 100_000)
        with self._summarising():
            return summarise_concentration(self._labelled(), self._layout(), permutations)
