"""The summary of AudioBERTScore."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.plotting import axes
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import Estimate, mean_estimates
from earmetrics.bertscore.maths import Scores


@dataclass(frozen=True, eq=False)
class AudioBERTScoreSummary(Result):
    """Means over pairs, each with a 95% bootstrap interval that resamples references with all their pairs.

    Attributes:
        precision: How much of the generated audio the reference contains.
        recall: How much of the reference the generated audio contains.
        f1: The mean of the pairs' F1.
        pairs: The number of pairs.
        scores: Every pair's scores, rank by rank in the order of arrival.
    """

    precision: Estimate
    recall: Estimate
    f1: Estimate
    pairs: int
    scores: Scores = field(repr=False)

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw each pair's precision against its recall, and the means with their intervals."""
        figure, ax = axes(ax)
        ax.scatter(self.scores.recall, self.scores.precision, s=14, alpha=0.5, label="pairs")
        ax.plot(self.recall[1:], [self.precision.value] * 2, "k", [self.recall.value] * 2, self.precision[1:], "k")
        ax.plot(self.recall.value, self.precision.value, "ko", label="mean, 95% interval")
        ax.set(xlabel="Recall", ylabel="Precision", title=f"AudioBERTScore F1 {self.f1}")
        ax.legend()
        return figure, ax


def summarise_scores(rows: Tensor, references: Tensor) -> AudioBERTScoreSummary:
    rows = rows.cpu().double()
    # A pair whose reference is unknown is resampled by itself.
    groups = references.cpu().where(references.cpu() != 0, -1 - torch.arange(len(rows)))
    precision, recall, f1 = mean_estimates(rows.numpy(), groups.numpy())
    return AudioBERTScoreSummary(precision, recall, f1, len(rows), Scores(*rows.float().unbind(1)))
