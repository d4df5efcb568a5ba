"""Measures several encodings on the same notes."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from earmetrics._utils.results import Result
from earmetrics.checks import NotEnoughDataError
from earmetrics.midi.built_in import BUILT_IN
from earmetrics.midi.length_summary import EncodingLengthSummary, ratio, summarise_lengths, wrapped
from earmetrics.midi.lengths import LengthCounts, as_encoding, count_piece, length_options
from earmetrics.midi.reading import Source

_MARKERS = "osD^vP*X<>p"


@dataclass(frozen=True, eq=False)
class EncodingComparison(Result):
    """Several encodings of the same pieces.

    Attributes:
        summaries: One for each encoding, in the order given.
        left_out: The pieces that were refused. They count for no encoding.
    """

    summaries: tuple[EncodingLengthSummary, ...]
    left_out: tuple[Any, ...]

    def plot(self, ax: Sequence[Any] | None = None) -> tuple[Any, Any]:
        """Draw length against fidelity on a pair of axes: the notes that survive, and their onsets' error."""
        import matplotlib.pyplot as plt

        if ax is None:
            height = 3.4 + 0.22 * len(self.summaries)
            ax = plt.subplots(1, 2, figsize=(8, height), sharex=True, layout="constrained")[1]
        share_ax, error_ax = ax
        for index, summary in enumerate(self.summaries):
            aspects = ", ".join(summary.kept_aspects)
            label = wrapped(summary.label) + (f" (with {aspects})" if aspects else "")
            # Hollow markers leave encodings that coincide visible.
            style = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 9, "fillstyle": "none", "mew": 1.8}
            steps_per_note = ratio(summary.steps, summary.notes)
            share_ax.plot(steps_per_note, 100 * summary.surviving_share, linestyle="", label=label, **style)
            error_ax.plot(steps_per_note, summary.onset_error, linestyle="", clip_on=False, **style)
        share_ax.set(ylabel="Notes that survive decoding, %", ylim=(-5, 105))
        error_ax.set(ylabel="Their mean onset error, beats", ylim=(0, 1.1 * max(error_ax.get_ylim()[1], 0.01)))
        for panel in ax:
            panel.set(xlabel="Steps per encoded note", xlim=(0, None))
            panel.grid(alpha=0.3)
        share_ax.figure.legend(handles=list(share_ax.lines), loc="outside lower left", frameon=False)
        return share_ax.figure, ax

    def plot_lengths(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw each encoding's real and padded steps as a bar."""
        return self.summaries[0].plot(ax, beside=self.summaries[1:])


def compare_encodings(
    pieces: Iterable[Source],
    encodings: Sequence[Any] = BUILT_IN,
    *,
    notes_per_step: int = 4,
    window: int = 512,
    exact_midibert: bool = False,
    drums: bool = False,
    fidelity: bool = True,
    on_error: Callable[[Exception], object] | None = None,
) -> EncodingComparison:
    """Give each encoding the same notes, and measure its length and what survives it. Each piece is read once.

    Args:
        pieces: Paths, files' bytes or symusic `Score`s.
        encodings: Each is what `EncodingLength` takes.
        notes_per_step: Of Measure.
        window: Steps in a model's window.
        exact_midibert: As in `encode`.
        drums: Whether drum tracks belong to the pieces.
        fidelity: Whether to decode each piece, for `surviving_share` and `onset_error`.
        on_error: Is given the error of a piece that cannot be read or that an encoding fails on, and the piece is
            left out for all encodings. By default the error is raised.

    Raises:
        ValueError: If an encoding or option is not valid, or, without `on_error`, a piece is refused.
        NotEnoughDataError: If no piece is left.

    Examples:
        >>> from earmetrics import midi
        >>> piece = midi.decode([[0, 0, 38, 7], [1, 4, 42, 7]])
        >>> [summary.steps for summary in compare_encodings([piece], ["cp", "measure", "cp-remi"]).summaries]
        [2, 1, 7]
    """
    options = length_options(
        notes_per_step=notes_per_step, window=window, exact_midibert=exact_midibert, drums=drums, fidelity=fidelity
    )
    if isinstance(encodings, str) or not isinstance(encodings, Sequence) or not encodings:
        raise ValueError(f"`encodings` must be a list of at least one encoding, but got {encodings!r}.")
    if isinstance(pieces, str | bytes | os.PathLike) or not isinstance(pieces, Iterable):
        pieces = [pieces]
    measured = [as_encoding(encoding, options.notes_per_step) for encoding in encodings]
    rows, left_out = [], []
    for source in pieces:
        try:
            piece = options.read(source)
            rows.append([count_piece(piece, encoding, options) for encoding in measured])
        except (ValueError, OSError) as error:
            if on_error is None:
                raise
            on_error(error)
            left_out.append(source)
    if not rows:
        raise NotEnoughDataError("No file could be read." if left_out else "There are no pieces to compare on.")
    totals = map(LengthCounts.total, zip(*rows, strict=True))
    summaries = [summarise_lengths(total, encoding, options) for total, encoding in zip(totals, measured, strict=True)]
    return EncodingComparison(tuple(summaries), tuple(left_out))
