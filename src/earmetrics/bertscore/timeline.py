"""One pair's similarity over time, to find where a generation fails."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Clip, device_of
from earmetrics._utils.plotting import axes
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Arithmetic, match_tokens
from earmetrics.bertscore.scorer import SampleRates, Scorer, Scoring, overflow_error
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.table import Source


@dataclass(frozen=True)
class Timeline:
    """Each moment's best cosine with the other clip.

    Attributes:
        generated: Low where the generation holds something that the reference lacks.
        reference: Low where the reference holds something that the generation lacks.
        step_seconds: The time between values, or None for your own extractor.
    """

    generated: Tensor
    reference: Tensor
    step_seconds: float | None

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw both curves against time."""
        figure, ax = axes(ax, size=(8, 3.2))
        for label, values in (("generated (precision)", self.generated), ("reference (recall)", self.reference)):
            ax.plot(torch.arange(len(values), dtype=torch.float32) * (self.step_seconds or 1), values, label=label)
        ax.set(xlabel="Time (s)" if self.step_seconds else "Token", ylabel="Best cosine with the other clip")
        ax.legend()
        return figure, ax


def similarity_timeline(
    preds: Clip,
    target: Clip,
    *,
    extractor: Source = "ast",
    layer: Layer | None = None,
    p: float | None = None,
    lam: float | None = None,
    sample_rate: SampleRates = None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    cache_mb: float = 512,
) -> Timeline:
    """Return the similarity over time of one generated clip and its reference. Options are as in `AudioBERTScore`."""
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic), sample_rate, cache_mb)
    return timeline(scorer, preds, target, device_of(preds))


def timeline(scorer: Scorer, preds: Clip, target: Clip, device: torch.device) -> Timeline:
    (generated,), (reference,) = scorer.pair_up([preds], [target])
    clips = scorer.scored_part(*scorer.load([generated, reference], device))
    network, layer = scorer.network.get(device), scorer.scoring(device).layer
    step = None if layer is None else network.step_at(layer)
    curves = []
    with evaluating(device):
        preds_tokens, target_tokens = scorer.tokens(clips, device)
        for clip, matches in zip(clips, match_tokens(preds_tokens, target_tokens, [math.inf], "exact"), strict=True):
            curve = matches.best.view(-1, network.tokens_per_step).mean(1).cpu()
            if not curve.isfinite().all():
                raise overflow_error(generated.label, reference.label)
            if step and network.audio_format.sample_rate:  # AST's padding is no moment of the clip.
                curve = curve[: math.ceil(len(clip) / round(network.audio_format.sample_rate * step))]
            curves.append(curve)
    return Timeline(curves[0], curves[1], step)
