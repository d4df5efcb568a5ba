"""The summary of Helicality."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import pearson
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.helix.figures import draw_heights, draw_helix
from earmetrics.helix.model import HelixFit
from earmetrics.helix.periodicity import LEVEL, Periodicity, mark_layers
from earmetrics.helix.transposing import transposed
from earmetrics.helix.verdict import verdict_of

Layer = int | str | None
_COLUMNS = (
    *("triple", "turns_per_octave", "omega_on_bound", "radius_crosses_zero", "pitch_correlation"),
    *("first_component_alignment", "p_value", "corrected_p_value", "peak_turns", "null_score"),
)


@dataclass(frozen=True, eq=False)
class HelicalitySummary(Result):
    """Every layer's best helix. Tensors are on the CPU, with the layer first.

    Attributes:
        layers: The layers' names, or their numbers from 1.
        pitches: The MIDI numbers that were seen, rising.
        fit: The score, the share of the triple's variance explained, and the paper's parameters.
        triple: The three principal components, counted from 1.
        turns_per_octave: The fitted helix's. Features may repeat at several rates; `periodicity` has them all.
        omega_on_bound: Whether omega ended on one of its bounds, which then set `turns_per_octave`.
        radius_crosses_zero: Whether the radius changes sign among the pitches, which makes the curve a double cone.
        pitch_correlation: Between pitch and the position along the axis (the paper's Table 3).
        first_component_alignment: The size of the axis' cosine with the first component (Table 4).
        points: The fitted points, (layers, pitches, 3).
        feature_mean: Where the helix's origin lies among the model's own features, (layers, dim).
        feature_axis: The change in the features for one unit of height, (layers, dim).
        feature_plane: The same for one unit along `u` and `v`, (layers, 2, dim).
        p_value: From `helicality_p_value`. It and the next four are None with `surrogates=0`.
        corrected_p_value: The same, corrected for the number of layers. This is the one to report.
        peak_turns: The turns per octave of the clearest period, to which those two refer.
        periodicity: From `pitch_periodicity`, (layers, 6). It is None if `untested`.
        null_score: The range that holds nine in ten scores of features as smooth, with no period, (layers, 2).
        untested: Why there are no p-values, or None. With too few pitches they are NaN.
        surrogates: The number of draws behind each p-value.
    """

    layers: tuple[int | str, ...]
    pitches: Tensor
    fit: HelixFit = field(repr=False)
    triple: Tensor = field(repr=False)
    turns_per_octave: Tensor = field(repr=False)
    omega_on_bound: Tensor = field(repr=False)
    radius_crosses_zero: Tensor = field(repr=False)
    pitch_correlation: Tensor = field(repr=False)
    first_component_alignment: Tensor = field(repr=False)
    points: Tensor = field(repr=False)
    feature_mean: Tensor = field(repr=False)
    feature_axis: Tensor = field(repr=False)
    feature_plane: Tensor = field(repr=False)
    p_value: Tensor | None = None
    corrected_p_value: Tensor | None = None
    peak_turns: Tensor | None = field(default=None, repr=False)
    periodicity: Periodicity | None = field(default=None, repr=False)
    null_score: Tensor | None = field(default=None, repr=False)
    untested: str | None = field(default="No surrogates were drawn.", repr=False)
    surrogates: int = field(default=0, repr=False)

    @property
    def score(self) -> Tensor:
        """Each layer's score."""
        return self.fit.score

    @property
    def best_layer(self) -> int | str:
        """The name or number of the layer with the highest score."""
        return self.layers[int(self.score.nan_to_num(0).argmax())]

    @property
    def verdict(self) -> str:
        """One sentence on whether any layer repeats along pitch, and whether its helix describes that."""
        return verdict_of(self.table(), self.untested, self.surrogates)

    def table(self) -> list[dict[str, Any]]:
        """One dict of plain values for each layer, as `pandas.DataFrame` takes them."""
        columns = self.fit._asdict() | {name: getattr(self, name) for name in _COLUMNS}
        if self.periodicity is not None:
            columns |= {f"periodicity_{name}": values for name, values in vars(self.periodicity).items()}
        return [
            {"layer": layer, **{name: values[k].tolist() for name, values in columns.items() if values is not None}}
            for k, layer in enumerate(self.layers)
        ]

    def transpose(self, features: Tensor, semitones: float | Tensor, *, layer: Layer = None) -> Tensor:
        """Move features along a layer's helix, as a change of pitch would. Their other directions stay as they are.

        Args:
            features: (..., dim) of that layer, pooled or frame by frame. Their pitches need not be known.
            semitones: Upwards. A tensor gives each item its own.
            layer: Default: the best.

        Returns:
            Features of the same shape, dtype and device. Gradients pass through.
        """
        k, fit = self._fitted(layer)
        if self.radius_crosses_zero[k]:
            raise ValueError(f"Layer {self.layers[k]} has no helix to move along: its radius passes through zero.")
        directions = torch.cat([self.feature_axis[k, None], self.feature_plane[k]])
        return transposed(features, semitones, fit, self.feature_mean[k], directions)

    def plot(self, ax: Any = None, *, layer: Layer = None, label: str | None = None) -> tuple[Any, Any]:
        """Draw a layer's helix, by default the best one's, with the octaves named. `ax` is 3-D; `label` heads it."""
        k, fit = self._fitted(layer)
        figure, ax = axes(ax, size=(6, 5), projection="3d")
        draw_helix(ax, fit, self.points[k], self.pitches)
        name = literal(self._name(k, label))
        test = "" if self.corrected_p_value is None or self.untested else f", p = {self.corrected_p_value[k]:.2g}"
        ax.set_title(f"{name}\nscore {fit.score:.2f}, {self.turns_per_octave[k]:.2f} turns per octave{test}")
        return figure, ax

    def plot_periodicity(self, ax: Any = None, *, label: str | None = None) -> tuple[Any, Any]:
        """Draw the strength of 1 to 6 turns per octave in every layer."""
        if self.periodicity is None:
            raise NotEnoughDataError(f"There is no periodicity to draw. {self.untested}")
        return self.periodicity.plot(ax, label=label, layers=self.layers)

    def plot_depth(self, ax: Any = None, *, label: str | None = None, normalise: bool = False) -> tuple[Any, Any]:
        """Draw the score against depth (the paper's Figures 5 to 7). Call it on one `ax` for several models.

        The band is `null_score`, and rings mark the layers whose corrected p-value is under 0.05.

        Args:
            ax: Where to draw.
            label: The model's name in the legend.
            normalise: Whether depth is divided by the number of layers.
        """
        figure, ax = axes(ax)
        depth, colour = self._draw_over_depth(ax, self.score, label, normalise)
        if self.null_score is not None:
            # A lone layer's band would have no width.
            across = depth if len(depth) > 1 else depth + torch.tensor([-0.1, 0.1])
            band = self.null_score.expand(len(across), 2).T
            ax.fill_between(across, *band, color=colour, alpha=0.12, linewidth=0)
        if self.corrected_p_value is not None:
            periodic = self.corrected_p_value < LEVEL
            ax.scatter(depth[periodic], self.score[periodic], s=90, facecolors="none", edgecolors=colour)
        ax.set_ylabel("Helicality")
        self._draw_depth_legend(ax)
        return figure, ax

    def plot_radius(self, ax: Any = None, *, label: str | None = None) -> tuple[Any, Any]:
        """Draw the correlation over layers between `r0` and the score, as one bar for each call (Figure 8)."""
        scored = ~self.score.isnan()
        if scored.sum() < 3:
            raise NotEnoughDataError(f"A correlation over layers needs three of them, but {scored.sum()} have a fit.")
        figure, ax = axes(ax)
        ax.barh(
            literal(label or f"model {len(ax.patches) + 1}"),
            pearson(self.fit.r0[scored].numpy(), self.score[scored].numpy()),
        )
        ax.axvline(0, color="0.2", linewidth=0.8)
        ax.yaxis.set_inverted(True)
        ax.set(xlim=(-1, 1), xlabel="Correlation of $r_0$ with the score, over layers")
        return figure, ax

    def plot_pitch_correlation(
        self, ax: Any = None, *, label: str | None = None, normalise: bool = False
    ) -> tuple[Any, Any]:
        """Draw the size of the axis' correlation with pitch against depth (Figure 9). Options are as `plot_depth`'s."""
        figure, ax = axes(ax)
        self._draw_over_depth(ax, self.pitch_correlation.abs(), label, normalise)
        ax.set(ylim=(0, 1.02), ylabel="Correlation of the axis with pitch")
        if label:
            ax.legend(fontsize="small")
        return figure, ax

    def plot_height(self, ax: Any = None, *, layer: Layer = None, label: str | None = None) -> tuple[Any, Any]:
        """Draw each pitch's position along the axis of a layer's helix, by default the best one's (Figure 10)."""
        k, fit = self._fitted(layer)
        figure, ax = axes(ax)
        name = f"{literal(self._name(k, label))}: r = {self.pitch_correlation[k]:.3f}"
        draw_heights(ax, fit, self.points[k], self.pitches, name)
        return figure, ax

    def _fitted(self, layer: Layer) -> tuple[int, HelixFit]:
        layer = self.best_layer if layer is None else layer
        check_choice("layer", layer, self.layers)
        k = self.layers.index(layer)
        if self.score[k].isnan():
            raise NotEnoughDataError(f"Layer {layer} has no helix: it varies in fewer than three directions.")
        return k, HelixFit(*(values[k] for values in self.fit))

    def _name(self, k: int, label: str | None) -> str:
        if not label:
            return f"Layer {self.layers[k]}"
        return label if len(self.layers) == 1 else f"{label}, layer {self.layers[k]}"

    def _draw_over_depth(self, ax: Any, values: Tensor, label: str | None, normalise: bool) -> tuple[Tensor, str]:
        depth = torch.arange(1, len(self.layers) + 1, dtype=torch.float64) / (len(self.layers) if normalise else 1)
        (line,) = ax.plot(depth, values, marker=".", label=literal(label) if label else None)
        if normalise:
            ax.set_xlabel("Relative depth")
        else:
            mark_layers(ax, self.layers)
        return depth, line.get_color()

    def _draw_depth_legend(self, ax: Any) -> None:
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        handles = ax.get_legend_handles_labels()[0]
        if self.null_score is not None:
            handles.append(Patch(color="0.85", label="As smooth, with no period (90%)"))
        if not self.untested:
            ring: dict = {"marker": "o", "markersize": 9, "fillstyle": "none", "linestyle": "", "color": "0.3"}
            handles.append(Line2D([], [], label=f"Periodic (corrected p < {LEVEL})", **ring))
        if handles:
            ax.legend(handles=handles, fontsize="small")
