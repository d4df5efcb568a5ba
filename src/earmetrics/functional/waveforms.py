"""The functions that take audio: thin wrappers, kept apart from the maths since they load networks."""

from typing import TYPE_CHECKING, Any

from earmetrics._audio.batches import Audio, Lengths, device_of
from earmetrics.functional.bert_score import Scores

if TYPE_CHECKING:
    from earmetrics.extractors.registry import Source
    from earmetrics.scorer import Scorer

_latest: "dict[tuple, Scorer]" = {}


def audio_bert_score(
    preds: Audio,
    target: Audio,
    *,
    extractor: "Source" = "ast",
    preds_lengths: Lengths = None,
    target_lengths: Lengths = None,
    **options: Any,
) -> Scores:
    """Score each pair of generated and reference audio, on the device of `preds`.

    The latest call's network and cache of references stay in memory for the next call.

    Args:
        preds: (time,), (batch, time), (batch, channels, time), a path, or a list of clips or paths.
        target: Likewise, with as many clips.
        extractor: As in `AudioBERTScore`.
        preds_lengths: The real number of samples in each clip of a padded batch.
        target_lengths: Likewise for `target`.
        options: `layer`, `p`, `lam`, `sample_rate`, `weights`, `dtype`, `arithmetic`, `score_padding` and
            `cache_mb`, as in `AudioBERTScore`.

    Returns:
        Precision, recall and F1, each of shape (pairs,).

    Example:
        >>> import torch
        >>> clips = torch.randn(2, 1600)
        >>> audio_bert_score(clips, clips, extractor=lambda x: x.unfold(1, 160, 160)).f1.round(decimals=4)
        tensor([1., 1.])
    """
    from earmetrics.scorer import Scorer

    scorer, device = Scorer(extractor, **options), device_of(preds)
    if not callable(extractor):
        key = scorer.holder.get(device), scorer.settings, scorer.cache.capacity
        scorer = _latest.get(key, scorer)
        _latest.clear()
        _latest[key] = scorer
    return Scores(*scorer(preds, target, device, preds_lengths, target_lengths).unbind(1))
