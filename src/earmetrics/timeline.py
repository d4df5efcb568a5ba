"""One pair's similarity over time, to find where a generation fails."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Clip, device_of
from earmetrics.extractors.registry import Source
from earmetrics.functional.bert_score import match_tokens
from earmetrics.runtime import evaluating
from earmetrics.scorer import Scorer, overflow_error
from earmetrics.summaries.plotting import axes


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


def similarity_timeline(preds: Clip, target: Clip, *, extractor: Source = "ast", **options: Any) -> Timeline:
    """Return the similarity over time of one generated clip and its reference. Options are as in `AudioBERTScore`."""
    return timeline(Scorer(extractor, **options), preds, target, device_of(preds))


def timeline(scorer: Scorer, preds: Clip, target: Clip, device: torch.device) -> Timeline:
    (generated,), (reference,) = scorer.pair_up([preds], [target])
    clips = scorer.scored_part(*scorer.load([generated, reference], device))
    network, layer = scorer.holder.get(device), scorer.scoring(device).layer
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
