"""AudioBERTScore of audio, as a function."""

import os

import torch

from earmetrics._audio.batches import Audio, Lengths, device_of
from earmetrics.bertscore.maths import Arithmetic, Scores
from earmetrics.bertscore.ordering import Matching
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.embedding import SampleRates
from earmetrics.extractors.table import Source


def audio_bert_score(
    preds: Audio,
    target: Audio,
    *,
    extractor: Source = "ast",
    preds_lengths: Lengths = None,
    target_lengths: Lengths = None,
    layer: Layer | None = None,
    p: float | None = None,
    lam: float | None = None,
    sample_rate: SampleRates = None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    matching: Matching | None = None,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    cache_mb: float = 512,
) -> Scores:
    """Score each pair of generated and reference audio, on the device of `preds` (Kishi et al.).

    Gradients reach audio that requires them, and never the network. An extractor that cannot pass them raises.

    The options are those of `AudioBERTScore`. The latest call's network and cache of references stay in memory for
    the next call, until `clear_cache`.

    Args:
        preds: (time,), (batch, time), (batch, channels, time), a path, or a list of clips or paths.
        target: Likewise, with as many clips.
        preds_lengths: The real number of samples in each clip of a padded batch.
        target_lengths: Likewise for `target`.

    Returns:
        Precision, recall and F1, each of shape (pairs,).

    Raises:
        ValueError: For a bad option or clip, which it names.
        WeightsError: If the network cannot be downloaded or read.

    Examples:
        >>> import torch
        >>> clips = torch.randn(2, 1600)
        >>> audio_bert_score(clips, clips, extractor=lambda x: x.unfold(1, 160, 160)).f1.round(decimals=4)
        tensor([1., 1.])
    """
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic, matching), sample_rate, cache_mb)
    device = device_of(preds)
    scorer.network.keep_for_next_call(device)
    scores, _ = scorer(*scorer.pair_up(preds, target, preds_lengths, target_lengths), device)
    return Scores(*scores.unbind(1))
