"""Where each token position lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_SHARE_OF_CLIP = "Time, % of the clip"


@dataclass(frozen=True)
class Layout:
    """The positions as a grid, whose first row is drawn at the bottom.

    Attributes:
        cells: (rows, columns): the index of the position in each cell.
        names: Each position's short name.
        places: Each position in words.
        extent: The grid's left, right, bottom and top, in the axes' units.
        x_label: What the columns are.
        y_label: What the rows are.
        row_names: If the rows are not numbered.
        background: An image of the same extent, in 0..1, with its first row at the bottom.
    """

    cells: Tensor
    names: tuple[str, ...]
    places: tuple[str, ...]
    extent: tuple[float, float, float, float]
    x_label: str
    y_label: str
    row_names: tuple[str, ...] = ()
    background: Tensor | None = None


def codebook_layout(codebooks: int, steps: int, is_binned: bool) -> Layout:
    """Tokens as the user or a codec gave them."""
    unit = "step" if codebooks > 1 else "position"
    times = [_span(step, steps) if is_binned else f"{unit} {step + 1}" for step in range(steps)]
    cells = [(row, step) for row in range(codebooks) for step in range(steps)]
    left, right = (0, 100) if is_binned else (0.5, steps + 0.5)
    return Layout(
        cells=torch.arange(len(cells)).view(codebooks, steps),
        names=tuple(f"C{row + 1}_" * (codebooks > 1) + str(step + 1) for row, step in cells),
        places=tuple(f"codebook {row + 1}, " * (codebooks > 1) + times[step] for row, step in cells),
        extent=(left, right, 0.5, codebooks + 0.5),
        x_label=_SHARE_OF_CLIP if is_binned else unit.capitalize(),
        y_label="Codebook",
    )


def halves_layout(names: Sequence[str]) -> Layout:
    """An image model's tokens for the two halves of a spectrogram. They have no place in time or frequency."""
    count, halves = len(names) // 2, ("low", "high")
    return Layout(
        cells=torch.arange(len(names)).view(2, count),
        names=tuple(names),
        places=tuple(f"{half} half, token {k + 1}" for half in halves for k in range(count)),
        extent=(0.5, count + 0.5, 0.5, 2.5),
        x_label="Token",
        y_label="Half of the spectrum",
        row_names=halves,
    )


def spectrogram_layout(names: Sequence[str], cells: Tensor, spectrogram: Tensor, sample_rate: int) -> Layout:
    """Patches of a spectrogram, whose (bands, time) `cells` rise evenly from 0 Hz to half the sample rate."""
    bands, steps = cells.shape
    hertz = sample_rate / 2 / bands
    places = (divmod(cell, steps) for cell in cells.flatten().argsort().tolist())
    return Layout(
        cells=cells,
        names=tuple(names),
        places=tuple(f"{band * hertz:.0f}-{(band + 1) * hertz:.0f} Hz, {_span(step, steps)}" for band, step in places),
        extent=(0, 100, 0, sample_rate / 2),
        x_label=_SHARE_OF_CLIP,
        y_label="Frequency, Hz",
        background=spectrogram,
    )


def _span(step: int, steps: int) -> str:
    digits = len(str(steps - 1)) - 2 if steps > 100 else 0
    return f"{100 * step / steps:.{digits}f}-{100 * (step + 1) / steps:.{digits}f}% of the clip"
