"""The result of a test of periodicity along pitch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result

TURNS = range(1, 7)
LEVEL = 0.05
_LEAST_SCALE = 4  # So that strengths near 1 stay pale in a picture that has no others.


@dataclass(frozen=True, eq=False)
class Periodicity(Result):
    """How far features repeat with the octave. Tensors are on the CPU, and their last axis is 1 to 6 turns an octave.

    Attributes:
        strength: The power at that frequency, over the larger of the powers beside it. Smooth features give about 1.
        p_value: The chance of such a peak in smooth features, corrected for trying six frequencies.
    """

    strength: Tensor
    p_value: Tensor

    def plot(
        self, ax: Any = None, *, label: str | None = None, layers: Sequence[int | str] | None = None
    ) -> tuple[Any, Any]:
        """Draw the strengths as a map of layers by turns, or as bars for one layer. Dots mark p < 0.05.

        Args:
            ax: Where to draw.
            label: The title.
            layers: The layers' names. Default: their numbers from 1.
        """
        figure, ax = axes(ax)
        strength, is_significant = torch.atleast_2d(self.strength, self.p_value < LEVEL)
        top = max(strength.nan_to_num(0).max().item(), _LEAST_SCALE)
        if len(strength) == 1:
            _draw_bars(ax, strength[0], is_significant[0], top)
        else:
            _draw_map(ax, strength, is_significant, top, layers or range(1, len(strength) + 1))
        ax.set_title(literal(label or ""))
        return figure, ax


def mark_layers(ax: Any, layers: Sequence[int | str]) -> None:
    """Label an x axis on which the layers lie at 1, 2, and so on."""
    ax.set_xlabel("Layer")
    if isinstance(layers[0], str):
        ax.set_xticks(range(1, len(layers) + 1), map(literal, layers), rotation=45, ha="right")
    else:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def _mark_strengths(axis: Any, top: float) -> None:
    ticks = [tick for tick in (0.5, 1, 2, 4, 10, 30, 100, 300) if tick <= top]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_ticks([], minor=True)


def _draw_bars(ax: Any, strength: Tensor, is_significant: Tensor, top: float) -> None:
    ax.bar(TURNS, strength.numpy() - 1, bottom=1, color=["C0" if marked else "0.7" for marked in is_significant])
    ax.axhline(1, color="0.2", linewidth=0.8)
    if is_significant.any():
        ax.plot(torch.tensor(TURNS)[is_significant], 1.15 * strength[is_significant], "k.", label=f"p < {LEVEL}")
        ax.legend(loc="lower right", frameon=False)
    ax.set(yscale="log", ylim=(0.5, 1.4 * top), xticks=TURNS, xlabel="Turns per octave", ylabel="Strength")
    _mark_strengths(ax.yaxis, top)


def _draw_map(ax: Any, strength: Tensor, is_significant: Tensor, top: float, layers: Sequence[int | str]) -> None:
    from matplotlib.colors import LogNorm

    extent = 0.5, len(strength) + 0.5, 0.5, len(TURNS) + 0.5
    style = {"cmap": "Blues", "norm": LogNorm(1, top), "interpolation": "nearest"}
    image = ax.imshow(strength.T.clamp(min=1).numpy(), origin="lower", aspect="auto", extent=extent, **style)
    ax.scatter(*(is_significant.nonzero() + 1).T, s=16, color="white", edgecolors="black", linewidths=0.7)
    scale = ax.figure.colorbar(image, ax=ax, label=f"Strength (dots: p < {LEVEL} within the layer)")
    _mark_strengths(scale.ax.yaxis, top)
    scale.ax.set_ylim(1, top)
    ax.set(yticks=TURNS, ylabel="Turns per octave")
    mark_layers(ax, layers)
