"""The summary of TokenConcentration."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import tail_probability
from earmetrics.checks import check_choice, check_integer
from earmetrics.concentration import plots
from earmetrics.concentration.attribution import Attribution
from earmetrics.concentration.inputs import EVIDENCE, Evidence
from earmetrics.concentration.layout import Layout
from earmetrics.concentration.share import LabelledTokens, cumulative_share

_TITLES = {"paper": "mean |SHAP|", "held-out": "held-out evidence"}


@dataclass(frozen=True, eq=False)
class TokenShares(Result):
    """How one kind of evidence is shared among the positions. Held-out shares are NaN if nothing is learnt.

    Attributes:
        concentration: The share held by the `top_k` positions.
        interval: Its 95% interval. The paper's share has none.
        area: Under the cumulative curve: 0.5 if all positions are equal, towards 1 if one holds everything.
        curve: The share held by the top 1, 2, ... positions.
        grid: Each position's share, as (codebooks, time), or for k-means as (bands from the lowest, time).
            It sums to 1. Held-out evidence of noise falls on both sides of zero.
        per_class: The evidence itself, (positions, classes).
    """

    concentration: float
    interval: tuple[float, float] | None
    area: float
    curve: Tensor = field(repr=False)
    grid: Tensor = field(repr=False)
    per_class: Tensor = field(repr=False)


@dataclass(frozen=True, eq=False)
class TokenConcentrationSummary(TokenShares):
    """Where a classifier's evidence lies. It has the fields of `TokenShares` too, for the metric's `evidence`.

    Attributes:
        top_k: The number of top positions.
        evidence: The metric's.
        paper: The shares of mean |SHAP| in sample.
        held_out: The shares of evidence on unseen clips, which are the ones to compare.
        accuracy: On a held-out fifth of each class. If it is near `majority_accuracy`, the shares describe noise.
        majority_accuracy: That of always giving the largest class.
        duplicates: How many clips repeat another's tokens. Each stays in the fold of that other.
        baseline: The paper's share with shuffled labels, on average, if `summary(permutations=...)` asked for it.
        p_value: The chance that shuffled labels give so high a paper's share, likewise.
        classes: The labels, rising.
        top_positions: The name of each class' most important position.
        positions: The positions' names.
        places: For each name, where the position lies, such as "250-500 Hz, 38-50% of the clip".
        baseline_curves: The paper's curve for each shuffle, (permutations, positions).
        tokens: The clips' tokens as (clips, positions), sorted by label and content.
        labels: Their indices into `classes`.
    """

    top_k: int
    evidence: Evidence
    paper: TokenShares
    held_out: TokenShares
    accuracy: float
    majority_accuracy: float
    duplicates: int
    baseline: float | None
    p_value: float | None
    classes: tuple[int | str, ...]
    top_positions: dict[int | str, str]
    positions: tuple[str, ...] = field(repr=False)
    places: dict[str, str] = field(repr=False)
    baseline_curves: Tensor | None = field(repr=False)
    tokens: Tensor = field(repr=False)
    labels: Tensor = field(repr=False)
    _layout: Layout = field(repr=False, compare=False)
    _attribution: Attribution = field(repr=False, compare=False)

    def explanation(self) -> Any:
        """A `shap.Explanation` of the fit to all clips, (clips, positions, classes). Most plots take `[:, :, k]`."""
        import shap

        return shap.Explanation(
            self._attribution.values(slice(None)),
            np.tile(self._attribution.base_values, (len(self.tokens), 1)),
            self.tokens.numpy(),
            feature_names=list(self.positions),
            output_names=list(map(str, self.classes)),
        )

    def plot(self, ax: Any = None, *, label: str | None = None, evidence: Evidence | None = None) -> tuple[Any, Any]:
        """Draw both cumulative curves, the line of equal shares, and the band that 95% of shuffles lie in.

        With a `label` or an `evidence`, only one curve is drawn, by default that of the metric's `evidence`, so that
        summaries can share the axes.
        """
        figure, ax = axes(ax)
        counts = np.arange(len(self.curve) + 1)
        others = [kind for kind in EVIDENCE if kind != self.evidence and label is None and evidence is None]
        for kind in (evidence or self.evidence, *others):
            shares = self._shares(kind)
            value = "nothing learnt" if math.isnan(shares.concentration) else f"{shares.concentration:.3f}"
            name = f"{kind if label is None else literal(label)}, top {self.top_k}: {value}"
            colour = ax.plot(counts, [0, *shares.curve.tolist()], label=name)[0].get_color()
            ax.plot(self.top_k, shares.concentration, "o", color=colour)
            if shares.interval is not None:
                ax.vlines(self.top_k, *shares.interval, color=colour)
                ax.scatter([self.top_k] * 2, shares.interval, s=150, marker="_", color=colour)
            if kind == "paper" and self.baseline_curves is not None:
                band = np.quantile(np.pad(self.baseline_curves, ((0, 0), (1, 0))), [0.025, 0.975], axis=0)
                name = f"{kind if label is None else literal(label)}, 95% of shuffles"
                ax.fill_between(counts, *band, color=colour, alpha=0.3, label=name)
        is_named = "equal shares" in ax.get_legend_handles_labels()[1]
        ax.plot(counts, counts / counts[-1], "--", color="0.5", label=None if is_named else "equal shares")
        ax.set(xlabel="Positions, most important first", ylabel="Cumulative share of the evidence")
        ax.legend(loc="lower right")
        return figure, ax

    def plot_grid(self, ax: Any = None, *, evidence: Evidence | None = None) -> tuple[Any, Any]:
        """Draw each position's share: codebook by time, or for k-means hertz by time over the mean spectrogram.

        Args:
            ax: The axes to draw on.
            evidence: By default the metric's.
        """
        kind = evidence or self.evidence
        grid = self._shares(kind).grid
        figure, ax = axes(ax, size=(6.4, min(4.8, 1.8 + 0.25 * len(grid))))
        plots.draw_grid(ax, grid, self._layout, _TITLES[kind])
        return figure, ax

    def plot_classes(self, ax: Any = None, *, count: int = 20) -> tuple[Any, Any]:
        """Draw the top positions' evidence by class: as stacked bars, or past ten classes as a heat map."""
        check_integer("count", count, 1)
        shown = self.per_class.sum(1).argsort()[-count:]
        figure, ax = axes(ax, size=plots.classes_size(len(self.classes), len(shown)))
        places = [self._layout.places[k].removesuffix(" of the clip") for k in shown]
        title = _TITLES[self.evidence]
        plots.draw_classes(ax, self.per_class[shown].numpy(), places, self.classes, title[0].upper() + title[1:])
        return figure, ax

    def _shares(self, evidence: str) -> TokenShares:
        check_choice("evidence", evidence, EVIDENCE)
        return self.paper if evidence == "paper" else self.held_out


def summarise_concentration(clips: LabelledTokens, layout: Layout, permutations: int) -> TokenConcentrationSummary:
    options = clips.options

    def shares(curve: np.ndarray, per_class: np.ndarray, interval: tuple[float, float] | None) -> TokenShares:
        by_position = torch.from_numpy(per_class.sum(1))
        total = by_position.sum() if np.isfinite(curve).all() else torch.nan
        return TokenShares(
            concentration=float(curve[clips.top_k - 1]),
            interval=interval,
            area=float((curve.sum() - 0.5) / len(curve)),
            curve=torch.from_numpy(curve),
            grid=(by_position / total)[layout.cells],
            per_class=torch.from_numpy(per_class),
        )

    attribution = clips.attribution()
    paper = shares(cumulative_share(attribution.importance), attribution.importance, None)
    unseen, accuracy, majority_accuracy = clips.cross_validate()
    held_out = shares(unseen.curve, unseen.per_class, (unseen.share.low, unseen.share.high))
    chosen = paper if options.evidence == "paper" else held_out
    null = clips.shuffled_curves(permutations) if permutations else None
    classes = tuple(clips.classes.tolist())
    return TokenConcentrationSummary(
        **vars(chosen),
        top_k=clips.top_k,
        evidence=options.evidence,
        paper=paper,
        held_out=held_out,
        accuracy=accuracy,
        majority_accuracy=majority_accuracy,
        duplicates=len(clips.tokens) - len(np.unique(clips.originals)),
        baseline=None if null is None else float(null[:, clips.top_k - 1].mean()),
        p_value=None if null is None else tail_probability(paper.concentration, null[:, clips.top_k - 1]),
        classes=classes,
        top_positions={name: layout.names[k] for name, k in zip(classes, chosen.per_class.argmax(0), strict=True)},
        positions=layout.names,
        places=dict(zip(layout.names, layout.places, strict=True)),
        baseline_curves=None if null is None else torch.from_numpy(null),
        tokens=torch.from_numpy(clips.tokens),
        labels=torch.from_numpy(clips.labels),
        _layout=layout,
        _attribution=attribution,
    )
