"""The summary of Helicality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import pearson
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.helix.evidence import LEVEL
from earmetrics.helix.features import OCTAVE, by_interval
from earmetrics.helix.figures import draw_heights, draw_helix, mark_intervals, mark_layers
from earmetrics.helix.model import HelixFit
from earmetrics.helix.octaves import OctaveEquivalence, OctaveGain, Structure, gain_p_values
from earmetrics.helix.periodicity import Periodicity
from earmetrics.helix.transposing import transposed

Layer = int | str | None
_COLUMNS = (
    *("triple", "turns_per_octave", "omega_on_bound", "radius_crosses_zero", "pitch_correlation"),
    *("first_component_alignment", "p_value", "corrected_p_value", "peak_turns", "null_score", "structure"),
)
_BAND, _RING = "As smooth, with no period (90%)", "Octave period"
_SHAPES = {"helix": "a helix, which rises with pitch", "circle": "a circle, with no rise"}


@dataclass(frozen=True, eq=False)
class HelicalitySummary(Result):
    """Every layer's octave structure and best helix. Tensors are on the CPU, with the layer first.

    Attributes:
        layers: The layers' names, or their numbers from 1.
        pitches: The MIDI numbers that were seen, rising.
        structure: For each layer `"helix"` (an octave period and a rising axis), `"circle"` (the period with no rise),
            `"other period"` or `"none"`. It is None if `untested`.
        octave: From `octave_equivalence`, with `p_value` corrected for the number of layers. Report these two.
        distances: The squared distance between every two pitches, (layers, pitches, pitches).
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
        feature_plane: The same for one unit along `u` and `v`, (layers, 2, dim). The three directions are not
            orthonormal, so read coordinates with their pseudo-inverse.
        p_value: From `helicality_p_value`. It and the next four are None with `surrogates=0`.
        corrected_p_value: The same, corrected for the number of layers.
        peak_turns: The turns per octave of the clearest period, to which those two refer.
        periodicity: From `pitch_periodicity`, (layers, 6). It is None with too few pitches.
        null_score: The range that holds nine in ten scores of features as smooth, with no period, (layers, 2).
        untested: Why there is no `structure`, or None. With too few pitches the p-values are NaN.
        surrogates: The number of draws behind each p-value.
    """

    layers: tuple[int | str, ...]
    pitches: Tensor
    octave: OctaveEquivalence
    distances: Tensor = field(repr=False)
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
    structure: tuple[Structure, ...] | None = None
    p_value: Tensor | None = field(default=None, repr=False)
    corrected_p_value: Tensor | None = field(default=None, repr=False)
    peak_turns: Tensor | None = field(default=None, repr=False)
    periodicity: Periodicity | None = field(default=None, repr=False)
    null_score: Tensor | None = field(default=None, repr=False)
    untested: str | None = field(default=None, repr=False)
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
        """One sentence on whether any layer hears octaves, built from `structure`."""
        if self.structure is None:
            untested = str(self.untested)
            return f"Octave equivalence is untested: {untested[0].lower()}{untested[1:]}"
        hearing, k = self._hearing(), self._strongest()
        count = int(self.octave.strength.isfinite().sum())
        test = f"strength {self.octave.strength[k]:z.2f}, p = {self.octave.p_value[k]:.2g}"
        test += f", corrected for {count} layers" if count > 1 else ""
        if hearing:
            name = _and_more([self.layers[k] for k in hearing])
            return f"Octave equivalence is found in {name}: the shape is {_SHAPES[self.structure[k]]} ({test})."
        if others := [self.layers[k] for k, shape in enumerate(self.structure) if shape == "other period"]:
            return f"No layer is shown to hear octaves: the features repeat with another period in {_and_more(others)}."
        return f"No layer is shown to hear octaves, or to repeat along pitch at all (highest {test})."

    def table(self) -> list[dict[str, Any]]:
        """One dict of plain values for each layer, as `pandas.DataFrame` takes them."""
        columns = self.fit._asdict() | {name: getattr(self, name) for name in _COLUMNS}
        for test, result in {"periodicity": self.periodicity, "octave": self.octave}.items():
            columns |= {f"{test}_{name}": values for name, values in vars(result).items()} if result else {}
        plain = {name: np.asarray(values).tolist() for name, values in columns.items() if values is not None}
        return [{"layer": layer} | {name: plain[name][k] for name in plain} for k, layer in enumerate(self.layers)]

    def compare(self, control: HelicalitySummary) -> OctaveGain:
        """Test whether any layer has more octave structure than the strongest layer of a control.

        Args:
            control: The summary of the same notes, as heard by `notes.Spectrogram` or by an untrained twin.

        Raises:
            ValueError: If it is no summary of the same pitches. If this one is `untested`, a `NotEnoughDataError`.
        """
        if not isinstance(control, HelicalitySummary) or not torch.equal(self.pitches, control.pitches):
            raise ValueError(f"`control` must be a `summary()` of the same pitches: {self.pitches.tolist()}.")
        if self.structure is None:
            raise NotEnoughDataError(self.verdict)
        strongest = int(control.octave.strength.nan_to_num(-math.inf).argmax())
        baseline = control.octave.strength[strongest].item()
        p_values = gain_p_values(self.distances.numpy(), control.distances[strongest].numpy(), self.pitches.numpy())
        gaining = [k for k in self._hearing() if p_values[k] < LEVEL]
        names, k = [self.layers[k] for k in gaining], gaining[0] if gaining else self._strongest()
        test = f"strength {self.octave.strength[k]:z.2f} against {baseline:z.2f}, p = {p_values[k]:.2g}"
        if names:
            verdict = f"There is more octave structure in {_and_more(names)} than in the control ({test})."
        else:
            verdict = f"No layer is shown to have more octave structure than the control ({test})."
        return OctaveGain(self.octave.strength - baseline, torch.from_numpy(p_values), baseline, tuple(names), verdict)

    def transpose(self, features: Tensor, semitones: float | Tensor, *, layer: Layer = None) -> Tensor:
        """Move features along a layer's helix, as a change of pitch would. Their other directions stay as they are.

        Args:
            features: (..., dim) of that layer, pooled or frame by frame. Their pitches need not be known.
            semitones: Upwards. A tensor gives each item its own.
            layer: Default: the best.

        Returns:
            Features of the same shape, dtype and device. Gradients pass through.

        Raises:
            ValueError: For a wrong shape, or a layer with no helix or with a radius that passes through zero.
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
        structure = f", structure: {self.structure[k]}" if self.structure else ""
        ax.set_title(f"{name}\nscore {fit.score:.2f}, {self.turns_per_octave[k]:.2f} turns per octave{structure}")
        return figure, ax

    def plot_intervals(self, ax: Any = None, *, layer: Layer = None, label: str | None = None) -> tuple[Any, Any]:
        """Draw distance against interval, by default for the layer of the verdict. Calls on one `ax` compare models."""
        k = self._strongest() if layer is None else self._index(layer)
        figure, ax = axes(ax)
        # Longer intervals have few pairs.
        intervals = np.arange(1, min(int(self.pitches[-1] - self.pitches[0]), 2 * OCTAVE + 3) + 1)
        curve = by_interval(self.distances[k].numpy(), self.pitches.numpy(), intervals)
        name = f"{literal(self._name(k, label))}: strength {self.octave.strength[k]:z.2f}"
        ax.update_datalim([(1, 0)])
        ax.plot(intervals, curve / (np.nanmean(curve) or 1), marker=".", label=name)
        mark_intervals(ax, intervals[-1])
        ax.set_ylabel("Mean squared distance, over its average")
        ax.legend(fontsize="small")
        return figure, ax

    def plot_periodicity(self, ax: Any = None, *, label: str | None = None) -> tuple[Any, Any]:
        """Draw the strength of 1 to 6 turns per octave in every layer."""
        if self.periodicity is None:
            raise NotEnoughDataError(f"There is no periodicity to draw. {self.untested}")
        return self.periodicity.plot(ax, label=label, layers=self.layers)

    def plot_depth(self, ax: Any = None, *, label: str | None = None, normalise: bool = False) -> tuple[Any, Any]:
        """Draw the score against depth (the paper's Figures 5 to 7). Call it on one `ax` for several models.

        The band is `null_score`, and rings mark the layers with an octave period.

        Args:
            ax: Where to draw.
            label: The model's name in the legend.
            normalise: Whether depth is divided by the number of layers.
        """
        figure, ax = axes(ax)
        depth, colour = self._draw_over_depth(ax, self.score, label, normalise)
        shown = ax.get_legend_handles_labels()[1]
        if self.null_score is not None:
            # A lone layer's band would have no width.
            across = depth if len(depth) > 1 else depth + torch.tensor([-0.1, 0.1])
            band = self.null_score.expand(len(across), 2).T
            ax.fill_between(
                across, *band, color=colour, alpha=0.12, linewidth=0, label=None if _BAND in shown else _BAND
            )
        if hearing := self._hearing():
            ring = {"s": 90, "facecolors": "none", "edgecolors": colour, "label": None if _RING in shown else _RING}
            ax.scatter(depth[hearing], self.score[hearing], **ring)
        ax.set_ylabel("Helicality")
        if label or self.null_score is not None:
            ax.legend(fontsize="small")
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

    def _hearing(self) -> list[int]:
        """The indices of the layers with an octave period, the strongest first."""
        found = [k for k, shape in enumerate(self.structure or ()) if shape in _SHAPES]
        return sorted(found, key=lambda k: -self.octave.strength[k].item())

    def _strongest(self) -> int:
        return next(iter(self._hearing()), int(self.octave.strength.nan_to_num(-math.inf).argmax()))

    def _index(self, layer: int | str) -> int:
        check_choice("layer", layer, self.layers)
        return self.layers.index(layer)

    def _fitted(self, layer: Layer) -> tuple[int, HelixFit]:
        k = self._index(self.best_layer if layer is None else layer)
        if self.score[k].isnan():
            raise NotEnoughDataError(f"Layer {self.layers[k]} has no helix: it varies in under three directions.")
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


def _and_more(layers: Sequence[int | str]) -> str:
    return f"layer {layers[0]}" + (f" and {len(layers) - 1} more" if len(layers) > 1 else "")
