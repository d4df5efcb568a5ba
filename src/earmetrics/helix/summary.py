"""The summary of Helicality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.statistics import pearson
from earmetrics.checks import NotEnoughDataError
from earmetrics.helix.model import HelixFit
from earmetrics.helix.null import p_values
from earmetrics.helix.score import FitOptions, fit_layers

_PITCH_CLASSES = ("C", "C♯", "D", "D♯", "E", "F", "F♯", "G", "G♯", "A", "A♯", "B")


@dataclass(frozen=True)
class HelicalitySummary:
    """Every layer's best helix. Tensors are on the CPU, with the layer first.

    Attributes:
        layers: The layers' names, or their numbers from 1.
        pitches: The MIDI numbers that were seen, rising.
        fit: The score, the share of the triple's variance explained, and the paper's parameters.
        triple: The three principal components, counted from 1.
        turns_per_octave: 1 for a pitch-class circle, 2 for a tritone period, 5 for the circle of fifths.
        pitch_correlation: Between pitch and the position along the axis (the paper's Table 3).
        first_component_alignment: The size of the axis' cosine with the first component (Table 4).
        points: The fitted points, (layers, pitches, 3).
        feature_mean: Where the helix's origin lies among the model's own features, (layers, dim).
        feature_axis: The change in the features for one unit of height, (layers, dim).
        feature_plane: The same for one unit along `u` and `v`, (layers, 2, dim).
        p_value: From `helicality_p_value`, if `summary(surrogates=...)` asked for it.
    """

    layers: tuple[int | str, ...]
    pitches: Tensor
    fit: HelixFit = field(repr=False)
    triple: Tensor = field(repr=False)
    turns_per_octave: Tensor = field(repr=False)
    pitch_correlation: Tensor = field(repr=False)
    first_component_alignment: Tensor = field(repr=False)
    points: Tensor = field(repr=False)
    feature_mean: Tensor = field(repr=False)
    feature_axis: Tensor = field(repr=False)
    feature_plane: Tensor = field(repr=False)
    p_value: Tensor | None

    @property
    def score(self) -> Tensor:
        """Each layer's score."""
        return self.fit.score

    @property
    def best_layer(self) -> int | str:
        """The name or number of the layer with the highest score."""
        return self.layers[int(self.score.nan_to_num(0).argmax())]

    def table(self) -> list[dict[str, Any]]:
        """One dict of plain values for each layer, as `pandas.DataFrame` takes them."""
        columns = {
            **self.fit._asdict(),
            "triple": self.triple,
            "turns_per_octave": self.turns_per_octave,
            "pitch_correlation": self.pitch_correlation,
            "first_component_alignment": self.first_component_alignment,
            **({} if self.p_value is None else {"p_value": self.p_value}),
        }
        return [
            {"layer": layer, **{name: values[k].tolist() for name, values in columns.items()}}
            for k, layer in enumerate(self.layers)
        ]

    def plot(self, ax: Any = None, *, layer: int | str | None = None) -> tuple[Any, Any]:
        """Draw a layer's helix, by default the best one's, over its points coloured by pitch class. `ax` is 3-D."""
        from matplotlib import colormaps
        from matplotlib.colors import ListedColormap

        layer = self.best_layer if layer is None else layer
        k = self.layers.index(layer)
        fit = HelixFit(*(values[k] for values in self.fit))
        frame = torch.stack([fit.u, fit.v, fit.axis], 1)
        t = torch.linspace(0, int(self.pitches[-1] - self.pitches[0]), 600, dtype=torch.float64)
        figure, ax = axes(ax, size=(6, 5), projection="3d")
        ax.plot(*(fit.curve(t) @ frame).T.numpy(), color="0.35", linewidth=1)
        colours = ListedColormap([colormaps["hsv"](pitch_class / 12) for pitch_class in range(12)])
        style = {"cmap": colours, "vmin": -0.5, "vmax": 11.5, "s": 45, "edgecolors": "0.2", "depthshade": False}
        dots = ax.scatter(*(self.points[k] @ frame).T.numpy(), c=self.pitches.numpy() % 12, **style)
        figure.colorbar(dots, ax=ax, ticks=range(12), shrink=0.7, pad=0.1).set_ticklabels(_PITCH_CLASSES)
        title = f"Layer {literal(layer)}: score {fit.score:.2f}, {self.turns_per_octave[k]:.2f} turns per octave"
        ax.set(xlabel="u", ylabel="v", zlabel="axis", title=title)
        return figure, ax

    def plot_depth(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the score against depth. Rings mark the layers with p < 0.05."""
        figure, ax = axes(ax)
        depth = torch.arange(1, len(self.layers) + 1)
        (line,) = ax.plot(depth, self.score, marker=".")
        if self.p_value is not None:
            ring = {"s": 90, "facecolors": "none", "edgecolors": line.get_color(), "label": "p < 0.05"}
            ax.scatter(depth[self.p_value < 0.05], self.score[self.p_value < 0.05], **ring)
            ax.legend()
        ax.xaxis.get_major_locator().set_params(integer=True)
        if isinstance(self.layers[0], str):
            ax.set_xticks(depth, map(literal, self.layers), rotation=45, ha="right")
        ax.set(xlabel="Layer", ylabel="Helicality")
        return figure, ax


def check_scored(scores: Tensor) -> None:
    if scores.isnan().all():
        raise NotEnoughDataError("No layer's features vary in three independent directions over pitch.")


def summarise_helices(
    means: Tensor,
    pitches: Tensor,
    layers: Sequence[int | str],
    options: FitOptions,
    surrogates: int = 0,
    seed: int = 0,
) -> HelicalitySummary:
    """Summarise (layers, pitches, dim) float64 means."""
    fit, triple, points = fit_layers(means, pitches, options)
    check_scored(fit.score)
    local = torch.stack([fit.axis, fit.u, fit.v], 1) @ points
    directions = (local @ means / len(pitches)).cpu()
    return HelicalitySummary(
        layers=tuple(layers) or tuple(range(1, len(means) + 1)),
        pitches=pitches.cpu(),
        fit=HelixFit(*(values.cpu() for values in fit)),
        triple=triple.cpu() + 1,
        turns_per_octave=fit.omega.abs().cpu() * 12 / math.tau,
        pitch_correlation=torch.from_numpy(pearson(local[:, 0].cpu().numpy(), pitches.cpu().numpy())),
        first_component_alignment=(fit.axis[:, 0].abs() * (triple[:, 0] == 0)).cpu(),
        points=points.mT.cpu(),
        feature_mean=means.mean(1).cpu(),
        feature_axis=directions[:, 0],
        feature_plane=directions[:, 1:],
        p_value=p_values(means, pitches, options.bounds, surrogates, seed).cpu() if surrogates else None,
    )
