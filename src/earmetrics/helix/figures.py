"""What the plots of Helicality draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.plotting import literal
from earmetrics.helix.model import HelixFit

_PITCH_CLASSES = ("C", "C♯", "D", "D♯", "E", "F", "F♯", "G", "G♯", "A", "A♯", "B")


def draw_helix(ax: Any, fit: HelixFit, points: Tensor, pitches: Tensor) -> None:
    """The helix upright, over its (pitches, 3) points coloured by pitch class, with one note named in each octave."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patheffects import withStroke

    frame = torch.stack([fit.u, fit.v, fit.axis], 1)
    upright = (points @ frame).numpy()
    t = torch.linspace(0, int(pitches[-1] - pitches[0]), 600, dtype=torch.float64)
    ax.plot(*(fit.curve(t) @ frame).T.numpy(), color="0.35", linewidth=1)
    colours = ListedColormap([colormaps["hsv"](pitch_class / 12) for pitch_class in range(12)])
    style = {"cmap": colours, "vmin": -0.5, "vmax": 11.5, "s": 45, "edgecolors": "0.2", "depthshade": False}
    dots = ax.scatter(*upright.T, c=pitches.numpy() % 12, **style)
    ax.figure.colorbar(dots, ax=ax, ticks=range(12), shrink=0.7, pad=0.14).set_ticklabels(_PITCH_CLASSES)

    named = _one_in_each_octave(pitches)
    ax.plot(*upright[named.numpy()].T, ":", color="black", linewidth=1.2)
    text = {"weight": "bold", "zorder": 100, "path_effects": [withStroke(linewidth=3, foreground="white")]}
    for pitch, place in zip(pitches[named].tolist(), upright[named.numpy()], strict=True):
        ax.text(*place, f"  {_note_name(pitch)}", va="center", **text)
    ax.locator_params(nbins=4)
    ax.view_init(elev=18)
    ax.set(xlabel="u", ylabel="v", zlabel="axis")


def draw_heights(ax: Any, fit: HelixFit, points: Tensor, pitches: Tensor, label: str) -> None:
    """Each point's position along the axis against its pitch, and the helix's own."""
    (dots,) = ax.plot(pitches, points @ fit.axis, "o", markersize=4, label=label)
    ax.plot(pitches, fit.h0 + fit.h_pitch * (pitches - pitches[0]), color=dots.get_color(), linewidth=1)
    named = pitches[_one_in_each_octave(pitches)].tolist()
    ax.set_xticks(named, [f"{_note_name(pitch)} ({pitch})" for pitch in named])
    ax.set(xlabel="Pitch", ylabel="Position along the axis")
    ax.legend(fontsize="small")


def draw_strengths(ax: Any, strength: np.ndarray, p_value: np.ndarray, level: float, layers: Sequence) -> None:
    """A map of (layers, turns) strengths. Its scale reaches 4 at least, so that those near 1 stay pale."""
    from matplotlib.colors import LogNorm

    style = {"cmap": "Blues", "norm": LogNorm(1, np.nanmax(strength, initial=4)), "interpolation": "nearest"}
    extent = 0.5, len(layers) + 0.5, 0.5, 6.5
    image = ax.imshow(strength.T.clip(1), origin="lower", aspect="auto", extent=extent, **style)
    ax.scatter(*(np.argwhere(p_value < level) + 1).T, s=16, color="white", edgecolors="black", linewidths=0.7)
    ticks = [tick for tick in (1, 2, 4, 10, 30, 100, 300) if tick <= image.norm.vmax]
    caption = f"Strength (dots: p < {level} within the layer)"
    ax.figure.colorbar(image, ax=ax, ticks=ticks, format="%g", label=caption).minorticks_off()
    ax.set_ylabel("Turns per octave")
    mark_layers(ax, layers)


def mark_intervals(ax: Any, span: int) -> None:
    """Label an x axis of semitones, and mark the fifth and the octaves on it once."""
    if not ax.texts:
        marks = {7: "fifth", 12: "octave"} | dict.fromkeys(range(24, span + 1, 12), "")
        for interval, name in marks.items():
            ax.axvline(interval, color="0.6", linewidth=0.8, linestyle="--" if interval == 7 else "-", zorder=0)
            ax.text(interval, 1.01, name, ha="center", transform=ax.get_xaxis_transform())
    ax.set(xticks=sorted({7, *range(0, span + 1, 12)}), xlabel="Interval in semitones")


def mark_layers(ax: Any, layers: Sequence[int | str]) -> None:
    """Label an x axis on which the layers lie at 1, 2, and so on."""
    ax.set_xlabel("Layer")
    if isinstance(layers[0], str):
        ax.set_xticks(range(1, len(layers) + 1), map(literal, layers), rotation=45, ha="right")
    else:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def _one_in_each_octave(pitches: Tensor) -> Tensor:
    """Which pitches are Cs, or of another class if that one is in more octaves."""
    return pitches % 12 == (pitches % 12).bincount().argmax()


def _note_name(pitch: int) -> str:
    return f"{_PITCH_CLASSES[pitch % 12]}{pitch // 12 - 1}"
