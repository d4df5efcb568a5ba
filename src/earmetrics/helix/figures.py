"""Draws one layer's helix."""

from typing import Any

import torch
from torch import Tensor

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


def _one_in_each_octave(pitches: Tensor) -> Tensor:
    """Which pitches are Cs, or of another class if that one is in more octaves."""
    return pitches % 12 == (pitches % 12).bincount().argmax()


def _note_name(pitch: int) -> str:
    return f"{_PITCH_CLASSES[pitch % 12]}{pitch // 12 - 1}"
