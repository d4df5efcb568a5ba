"""The figures of a TokenConcentration summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from earmetrics._utils.plotting import literal
from earmetrics.concentration.layout import Layout

_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "C7")
_NAMED_CLASSES, _LONGEST_NAME = 60, 24


def draw_grid(ax: Any, grid: Tensor, layout: Layout, title: str) -> None:
    """Shares as colours. Over a background they are discs, which leave it in view."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    shares = grid.nan_to_num().clamp(min=0).numpy()
    colours = {"cmap": "YlOrRd", "vmin": 0, "vmax": shares.max() or 1}
    place = {"extent": layout.extent, "origin": "lower", "aspect": "auto"}
    if layout.background is None:
        drawn = ax.imshow(shares, interpolation="nearest", **place, **colours)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        ax.imshow(layout.background.numpy(), cmap="gray", interpolation="nearest", **place)
        left, right, bottom, top = layout.extent
        x = np.linspace(left, right, 2 * shares.shape[1] + 1)[1::2]
        y = np.linspace(bottom, top, 2 * shares.shape[0] + 1)[1::2]
        # A disc of the largest share is as tall as its cell.
        points = 72 * ax.get_position().height * ax.figure.get_figheight() / len(shares)
        areas = points**2 * shares / colours["vmax"]
        drawn = ax.scatter(*np.meshgrid(x, y), s=areas, c=shares, edgecolors="black", linewidths=0.4, **colours)
    if layout.row_names:
        ax.set_yticks(np.arange(len(shares)) + 1, layout.row_names)
    ax.set(xlabel=layout.x_label, ylabel=layout.y_label)
    if grid.isnan().any():
        ax.text(0.5, 0.5, "Nothing learnt", transform=ax.transAxes, ha="center", backgroundcolor="white")
    else:
        ax.figure.colorbar(drawn, ax=ax, label=f"Share of {title}", format=PercentFormatter(1))


def draw_classes(ax: Any, evidence: np.ndarray, places: Sequence[str], classes: Sequence[object], title: str) -> None:
    """(positions, classes) evidence as stacked bars, or as a heat map where colours could not tell classes apart."""
    rows, evidence = range(len(evidence)), evidence.clip(min=0)
    names = [_short(name) for name in classes]
    if len(classes) <= len(_COLOURS):
        for k, (name, colour) in enumerate(zip(names, _COLOURS, strict=False)):
            ax.barh(rows, evidence[:, k], left=evidence[:, :k].sum(1), color=colour, label=name)
        ax.set(xlabel=title)
        ax.legend(loc="lower right")
    else:
        image = ax.imshow(evidence, cmap="YlOrRd", vmin=0, origin="lower", aspect="auto", interpolation="nearest")
        step = -(-len(classes) // _NAMED_CLASSES)
        ax.set_xticks(range(0, len(classes), step), names[::step], rotation=90, fontsize="small")
        ax.figure.colorbar(image, ax=ax, label=title)
    ax.set_yticks(rows, map(literal, places))


def classes_size(classes: int, positions: int) -> tuple[float, float]:
    """Inches in which every name has room."""
    return max(7.5, 4 + 0.15 * min(classes, _NAMED_CLASSES)), 2 + 0.18 * max(positions, 10)


def _short(name: object) -> str:
    text = str(name)
    return literal(text if len(text) <= _LONGEST_NAME else f"{text[:11]}\N{HORIZONTAL ELLIPSIS}{text[-12:]}")
