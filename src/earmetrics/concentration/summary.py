"""The summary of TokenConcentration."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.statistics import tail_probability
from earmetrics.checks import check_integer
from earmetrics.concentration.attribution import Attribution
from earmetrics.concentration.labelled import LabelledTokens, cumulative_share


@dataclass(frozen=True)
class TokenConcentrationSummary:
    """Where a classifier's evidence lies.

    Attributes:
        concentration: The share held by the `top_k` positions.
        top_k: Their number.
        area: Under the cumulative curve: 0.5 if all positions are equal, towards 1 if one holds everything.
        accuracy: On a held-out fifth of each class. If it is near `majority_accuracy`, the shares describe noise.
        majority_accuracy: That of always giving the largest class.
        baseline: The mean concentration with shuffled labels, if `summary(permutations=...)` asked for it.
        p_value: The chance of so high a concentration with shuffled labels, likewise.
        classes: The labels, rising.
        top_positions: Each class' most important position.
        positions: The positions' names.
        curve: The share held by the top 1, 2, ... positions.
        per_class: Mean |SHAP|, (positions, classes).
        baseline_curves: The curve for each shuffle, (permutations, positions).
        tokens: The clips' tokens, sorted by label and content.
        labels: Their indices into `classes`.
    """

    concentration: float
    top_k: int
    area: float
    accuracy: float
    majority_accuracy: float
    baseline: float | None
    p_value: float | None
    classes: tuple[int | str, ...]
    top_positions: dict[int | str, str]
    positions: tuple[str, ...] = field(repr=False)
    curve: Tensor = field(repr=False)
    per_class: Tensor = field(repr=False)
    baseline_curves: Tensor | None = field(repr=False)
    tokens: Tensor = field(repr=False)
    labels: Tensor = field(repr=False)
    _attribution: Attribution = field(repr=False)

    def explanation(self) -> Any:
        """A `shap.Explanation` of shape (clips, positions, classes). Most of shap's plots take `[:, :, k]`."""
        import shap

        return shap.Explanation(
            self._attribution.values(),
            np.tile(self._attribution.base_values, (len(self.tokens), 1)),
            self.tokens.numpy(),
            feature_names=list(self.positions),
            output_names=list(map(str, self.classes)),
        )

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the cumulative curve, the line of equal shares, and the band that 95% of shuffles lie in."""
        figure, ax = axes(ax)
        counts = np.arange(len(self.curve) + 1)
        ax.plot(counts, [0, *self.curve.tolist()], label="observed")
        if self.baseline_curves is not None:
            band = np.quantile(np.pad(self.baseline_curves, ((0, 0), (1, 0))), [0.025, 0.975], axis=0)
            ax.fill_between(counts, *band, color="C1", alpha=0.4, label="shuffled labels, 95%")
        ax.plot(counts, counts / counts[-1], "--", color="0.5", label="uniform")
        ax.plot(self.top_k, self.concentration, "o", color="C0", label=f"top {self.top_k}: {self.concentration:.3f}")
        ax.set(xlabel="Positions, most important first", ylabel="Cumulative share of |SHAP|")
        ax.legend()
        return figure, ax

    def plot_classes(self, ax: Any = None, *, count: int = 20) -> tuple[Any, Any]:
        """Draw the top positions' mean |SHAP| as bars stacked by class."""
        figure, ax = axes(ax, size=(6.4, 5.4))
        shown = self.per_class.sum(1).argsort()[-count:]
        widths, rows = self.per_class[shown].numpy(), range(len(shown))
        for k, label in enumerate(self.classes):
            ax.barh(rows, widths[:, k], left=widths[:, :k].sum(1), label=literal(label))
        ax.set_yticks(rows, [self.positions[k] for k in shown])
        ax.set(xlabel="Mean |SHAP|", ylabel="Position")
        ax.legend(loc="lower right")
        return figure, ax


def summarise_concentration(
    clips: LabelledTokens, positions: Sequence[str] = (), permutations: int = 0
) -> TokenConcentrationSummary:
    check_integer("permutations", permutations, 0, 100_000)
    attribution, top_k = clips.attribution(), clips.options.top_k
    curve = cumulative_share(attribution.importance)
    names = tuple(positions) or tuple(str(k + 1) for k in range(len(curve)))
    classes = tuple(clips.classes.tolist())
    null = clips.shuffled_curves(permutations) if permutations else None
    accuracy, majority_accuracy = clips.held_out_accuracy()
    return TokenConcentrationSummary(
        concentration=float(curve[top_k - 1]),
        top_k=top_k,
        area=float((curve.sum() - 0.5) / len(curve)),
        accuracy=accuracy,
        majority_accuracy=majority_accuracy,
        baseline=None if null is None else float(null[:, top_k - 1].mean()),
        p_value=None if null is None else tail_probability(curve[top_k - 1], null[:, top_k - 1]),
        classes=classes,
        top_positions={label: names[k] for label, k in zip(classes, attribution.importance.argmax(0), strict=True)},
        positions=names,
        curve=torch.from_numpy(curve),
        per_class=torch.from_numpy(attribution.importance),
        baseline_curves=None if null is None else torch.from_numpy(null),
        tokens=torch.from_numpy(clips.tokens),
        labels=torch.from_numpy(clips.labels),
        _attribution=attribution,
    )
