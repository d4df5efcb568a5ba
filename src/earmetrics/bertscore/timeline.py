"""One pair's similarity over time, to find where a generation fails."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Clip, device_of
from earmetrics._utils.plotting import axes
from earmetrics._utils.results import Result
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Arithmetic, match_tokens
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.embedding import SampleRates, check_finite_tokens, stacked
from earmetrics.extractors.table import Source


@dataclass(frozen=True, eq=False)
class Timeline(Result):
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
    device: torch.device | str | None = None,
) -> Timeline:
    """Return the similarity over time of one generated clip and its reference.

    The options are those of `AudioBERTScore`. The network runs on `device`, by default that of `preds`.
    """
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic), sample_rate, cache_mb)
    return timeline(scorer, preds, target, device_of(preds) if device is None else torch.empty(0, device=device).device)


def timeline(scorer: Scorer, preds: Clip, target: Clip, device: torch.device) -> Timeline:
    embedder, network = scorer.embedder, scorer.network.get(device)
    layer = embedder.layer(device)
    step = None if layer is None else network.step_at(layer)
    curves = []
    with evaluating(device):
        (read,) = embedder.read(zip(*scorer.pair_up([preds], [target]), strict=True), device)
        clips = embedder.unpadded(read, device)
        tokens = embedder.tokens(clips, device)
        check_finite_tokens(tokens, clips)
        sides = match_tokens(stacked(tokens[:1]), stacked(tokens[1:]), [math.inf], "exact")
        for clip, matches in zip(clips, sides, strict=True):
            curve = matches.best.view(-1, network.tokens_per_step).mean(1)[network.lead_steps :].cpu()
            if step and network.audio_format.sample_rate:  # AST's padding is no moment of the clip.
                curve = curve[: math.ceil(clip.length / round(network.audio_format.sample_rate * step))]
            curves.append(curve)
    return Timeline(curves[0], curves[1], step)
