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
from earmetrics.bertscore.ordering import Matching, block_sums
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.embedding import SampleRates, check_finite_tokens, stacked
from earmetrics.extractors.table import Source


@dataclass(frozen=True, eq=False)
class Timeline(Result):
    """Each moment's best cosine with the other clip, less what it loses to the order under ordered matching.

    Attributes:
        generated: Low where the generation holds something that the reference lacks.
        reference: Low where the reference holds something that the generation lacks.
        step_seconds: The time between values, or None for your own extractor.
        any_order: Under ordered matching, those two curves before that loss. They lie higher where sound is misplaced.
    """

    generated: Tensor
    reference: Tensor
    step_seconds: float | None
    any_order: tuple[Tensor, Tensor] | None = None

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw both curves against time, and shade what each loses to the order."""
        figure, ax = axes(ax, size=(8, 3.2))
        sides = {"generated (precision)": self.generated, "reference (recall)": self.reference}
        for (label, values), unordered in zip(sides.items(), self.any_order or (None, None), strict=True):
            time = torch.arange(len(values), dtype=torch.float32) * (self.step_seconds or 1)
            (line,) = ax.plot(time, values, label=label)
            if unordered is not None and (unordered - values).mean() > 0.002:
                shade = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
                ax.fill_between(
                    time.numpy(), values.numpy(), unordered.numpy(), label="out of order or repeated", **shade
                )
        ax.set(xlabel="Time (s)" if self.step_seconds else "Token", ylabel="Best cosine with the other clip")
        ax.legend(loc="lower left", fontsize="small")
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
    matching: Matching | None = None,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    cache_mb: float = 512,
    device: torch.device | str | None = None,
) -> Timeline:
    """Return the similarity over time of one generated clip and its reference.

    The options are those of `AudioBERTScore`. The network runs on `device`, by default that of `preds`.

    Raises:
        ValueError: For a bad option or clip, which it names.
        WeightsError: If the network cannot be downloaded or read.
    """
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic, matching), sample_rate, cache_mb)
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
        grid = scorer.grid(layer, device)._replace(stride=1).for_length(max(len(own.values) for own in tokens))
        sides = match_tokens(stacked(tokens[:1]), stacked(tokens[1:]), [math.inf], "exact", grid)
        for clip, (best, _, weights, shortfalls) in zip(clips, sides, strict=True):
            lost = torch.zeros_like(best)
            if shortfalls is not None:
                lost = (shortfalls / block_sums(weights[..., None], grid)[..., 0]).repeat_interleave(grid.block, 1)
            both = torch.cat([best - lost[:, : best.shape[1]], best])
            both = both.view(2, -1, network.tokens_per_step).mean(2)[:, network.lead_steps :].cpu()
            if step and network.audio_format.sample_rate:  # AST's padding is no moment of the clip.
                both = both[:, : math.ceil(clip.length / round(network.audio_format.sample_rate * step))]
            curves.append(both)
    generated, reference = curves
    return Timeline(generated[0], reference[0], step, (generated[1], reference[1]) if grid.is_ordered else None)
