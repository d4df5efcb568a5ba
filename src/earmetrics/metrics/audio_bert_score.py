"""AudioBERTScore as a metric."""

import os
from typing import Any, Literal

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths
from earmetrics.bertscore.maths import Arithmetic, Scores
from earmetrics.bertscore.ordering import Matching
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.bertscore.summary import AudioBERTScoreSummary, summarise_scores
from earmetrics.checks import check_choice
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.embedding import SampleRates
from earmetrics.extractors.table import Source
from earmetrics.metrics.base import CLAIMS, EarMetric, State
from earmetrics.metrics.items import Ids, claims, first_of_each, item_numbers, number_of, unknown_claims


class AudioBERTScore(EarMetric[AudioBERTScoreSummary]):
    """How well generated audio matches its reference, by the similarity of their embeddings.

    It is that of Kishi et al., "Automatic evaluation of environmental sound synthesis based on the similarity of
    embedding sequences" (in Japanese). A bad option raises `ValueError`.

    Args:
        extractor: `"ast"`, `"cochlea"`, `"atst-frame"`, `"byol-a"`, the hub name or folder of a transformers audio
            model, a `Probe`, or a callable from (1, time) to (1, tokens, dim).
        layer: Layer k is block k's output. Defaults to the extractor's preset, or its last layer.
        p: The power of the p-norm, from 1 to infinity. Defaults to 106.
        lam: The weight of the maximum against the p-norm. Defaults to -3.5 for AST, otherwise to 1.
        matching: `"ordered"` also charges for repeats, omissions and rearrangement; `"any"` is the paper's.
            Defaults to `"ordered"` for cochlea, otherwise to `"any"`.
        score: Which mean `compute` returns.
        sample_rate: Of tensors and arrays that bring none, or a pair for `preds` and `target`. Defaults to the
            extractor's own.
        weights: A local checkpoint or folder, instead of the download.
        dtype: Of the network's matrix products. Scoring is always float32.
        arithmetic: `"reference"` gives the authors' float32 result, underflow included.
        score_padding: Whether to score AST's padding to 10.24 s, and exact zeros after both clips have ended.
            Defaults to True under `arithmetic="reference"`, as published, and otherwise to False.
        cache_mb: The cap, in MiB on the metric's device, of the cache of references' embeddings.
        kwargs: The options of `torchmetrics.Metric`.

    Examples:
        >>> frames = lambda waveform: waveform.unfold(1, 4, 4)
        >>> metric = AudioBERTScore(extractor=frames, score="recall")
        >>> metric.update(torch.tensor([1.0, 0, 0, 0]), torch.tensor([1.0, 0, 0, 0, 0, 1, 0, 0]))
        >>> metric.compute()
        tensor(0.5000)
    """

    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        extractor: Source = "ast",
        *,
        layer: Layer | None = None,
        p: float | None = None,
        lam: float | None = None,
        score: Literal["f1", "precision", "recall"] = "f1",
        sample_rate: SampleRates = None,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        matching: Matching | None = None,
        arithmetic: Arithmetic = "exact",
        score_padding: bool | None = None,
        cache_mb: float = 512,
        **kwargs: Any,
    ) -> None:
        check_choice("score", score, Scores._fields)
        options = ExtractorOptions(extractor, weights, dtype, score_padding)
        scorer = Scorer(options, Scoring(layer, p, lam, arithmetic, matching), sample_rate, cache_mb)
        # `score` is left out of the settings, so that a collection of all three keeps one state.
        super().__init__(
            {"scores": State(torch.float64, "rows"), "keys": State(torch.int64, "rows"), **CLAIMS},
            scorer.settings,
            scorer.network,
            **kwargs,
        )
        self.scorer, self.score = scorer, score

    def update(
        self,
        preds: Audio,
        target: Audio,
        preds_lengths: Lengths = None,
        target_lengths: Lengths = None,
        *,
        ids: Ids = None,
    ) -> None:
        """Score pairs of generated and reference audio.

        Args:
            preds: (time,), (batch, time), (batch, channels, time), one clip, or a list of clips. A clip is a path,
                an array, `(array, rate)`, a dict with `array` and `sampling_rate`, or a decoder of `datasets`.
            target: Likewise, with as many clips. Their lengths may differ from those of `preds`.
            preds_lengths: The real number of samples in each clip of a padded batch.
            target_lengths: Likewise for `target`.
            ids: An integer or string for each pair. An item that a sampler repeats then counts once.

        Raises:
            ValueError: For a bad clip, which it names, or other data under a used id. The state stays as it was.
            WeightsError: If the network cannot be downloaded or read.
        """
        generated, references = self.scorer.pair_up(preds, target, preds_lengths, target_lengths)
        items = item_numbers(ids, len(generated))
        with torch.no_grad():
            scores, digests = self.scorer(generated, references, self.device)
        if digests:
            numbers = [number_of(reference) for _, reference in digests]
            keys = torch.stack([items, items.new_tensor(numbers)], 1)
            self._accumulate(scores=scores, keys=keys, claims=claims(items, map(number_of, digests), numbers))

    def _counted(self) -> tuple[Tensor, Tensor]:
        """Each item's scores, and its reference's number."""
        items, references = self._total("keys").unbind(1)
        counts = first_of_each(items)
        return self._total("scores")[counts], references[counts]

    def _value(self) -> Tensor:
        return self._counted()[0][:, Scores._fields.index(self.score)].mean()

    def _summary(self) -> AudioBERTScoreSummary:
        return summarise_scores(*self._counted())

    def _is_outdated(self) -> bool:
        return super()._is_outdated() or self.scorer.matching == "ordered"

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        """Format 1 has no keys. A 0 stands for an unknown item or reference."""
        states.setdefault("keys", [torch.zeros(len(part), 2, dtype=torch.int64) for part in states["scores"]])
        states.setdefault("claims", unknown_claims(part[:, 0] for part in states["keys"]))
