"""The summary of EncodingLength."""

import math
from dataclasses import dataclass
from typing import Any

from earmetrics._utils.plotting import axes, literal
from earmetrics.midi.lengths import LengthCounter, LengthCounts


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


@dataclass(frozen=True)
class EncodingLengthSummary:
    """Totals over all pieces. A ratio is NaN where there are no notes.

    Attributes:
        encoding: Its name, or the tokenizer's class.
        pieces: Their number.
        notes: Those encoded.
        steps: Those that hold data.
        steps_per_piece: The metric.
        notes_per_step: The encoding's density.
        windows: The fixed-length windows that the pieces fill.
        padding_share: Of those windows' steps.
        window_ratio: Windows against CP's: the relative cost where padding is computed, as in the paper.
        attention_ratio: The sum of the windows' squared real lengths against CP's: the relative cost of attention
            where padding is not computed.
        drum_notes: Notes of drum tracks, which CP, Measure and REMI leave out.
        moved_notes: Notes outside 22..107, which those three move by octaves.
        dropped_notes: All notes that the encoding does not hold: those drums, or what a miditok tokenizer leaves
            out, such as duplicates, pitches outside its range and bars past its last.
    """

    encoding: str
    pieces: int
    notes: int
    steps: int
    steps_per_piece: float
    notes_per_step: float
    windows: int
    padding_share: float
    window_ratio: float
    attention_ratio: float
    drum_notes: int
    moved_notes: int
    dropped_notes: int

    def plot(self, ax: Any = None, *, beside: "tuple[EncodingLengthSummary, ...]" = ()) -> tuple[Any, Any]:
        """Draw the windows' real and padded steps as a bar, with one more for each summary in `beside`."""
        figure, ax = axes(ax, size=(6.4, 3))
        summaries = (self, *beside)
        rows, real = range(len(summaries)), [summary.steps for summary in summaries]
        padded = [s.steps / (1 - s.padding_share) - s.steps if s.steps else 0 for s in summaries]
        ax.barh(rows, real, label="data")
        bars = ax.barh(rows, padded, left=real, color="0.8", label="padding")
        ax.bar_label(bars, [f" {summary.windows:,} windows" for summary in summaries])
        ax.set_yticks(rows, [literal(summary.encoding) for summary in summaries])
        ax.set(xlabel="Steps", ylim=(len(summaries) - 0.5, -0.5))
        ax.margins(x=0.3)
        ax.locator_params(axis="x", nbins=5)
        ax.legend()
        return figure, ax


def summarise_lengths(counter: LengthCounter, counts: LengthCounts) -> EncodingLengthSummary:
    return EncodingLengthSummary(
        encoding=counter.encoding if isinstance(counter.encoding, str) else type(counter.encoding).__name__,
        steps_per_piece=ratio(counts.steps, counts.pieces),
        notes_per_step=ratio(counts.notes, counts.steps),
        padding_share=1 - ratio(counts.steps, counts.windows * counter.window),
        window_ratio=ratio(counts.windows, counts.cp_windows),
        attention_ratio=ratio(counts.attention, counts.cp_attention),
        **{name: count for name, count in counts._asdict().items() if name in EncodingLengthSummary.__annotations__},
    )
