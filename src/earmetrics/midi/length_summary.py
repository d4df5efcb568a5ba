"""The summary of EncodingLength."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics.midi.fidelity import ASPECTS
from earmetrics.midi.lengths import ERROR_UNITS_PER_BEAT, Encoding, LengthCounts, LengthOptions


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def wrapped(label: str) -> str:
    """A label with many options, on several lines."""
    return literal(textwrap.fill(label.replace(",", ", "), 40))


@dataclass(frozen=True, eq=False)
class EncodingLengthSummary(Result):
    """Totals over all pieces. A figure is NaN where there are no notes, or where it was not recorded for every piece.

    Attributes:
        encoding: `cp`, `measure` or `remi`, or the tokenizer's class. `label` is the name to report.
        pieces: Their number.
        notes: Those encoded.
        steps: Those that hold data.
        steps_per_piece: The metric.
        notes_per_step: The encoding's density.
        windows: The fixed-length windows that the pieces fill.
        padding_share: Of those windows' steps.
        window_ratio: Windows against CP's for the same notes: the relative cost where padding is computed, as in the
            paper.
        attention_ratio: The sum of the windows' squared real lengths against CP's: the relative cost of attention
            where padding is not computed.
        drum_notes: Notes of drum tracks, which only a miditok tokenizer with `drums=True` encodes.
        moved_notes: Notes outside 22..107, which `cp`, `measure` and `cp-remi` move by octaves.
        dropped_notes: All notes that the encoding does not hold: those drums, and what a miditok tokenizer leaves
            out, such as pitches outside its range and bars past its last.
        label: The name, with a tokenizer's options that are not the defaults and a digest of what it has learnt.
        vocabulary: The rows of a model's embedding tables: the sum of the sizes of a step's vocabularies.
        bits_per_note: The size of the ids at a fixed width, log2 of its vocabulary's size each, over the notes.
        surviving_share: Of the notes given, those that decode to their pitch within half a beat of their onset.
            It needs `fidelity=True`.
        onset_error: The mean absolute error of those notes' onsets, in beats. It needs `fidelity=True`.
        keeps_velocity: Whether a soft and a loud note still differ once decoded.
        keeps_tempo: Likewise for two tempi.
        keeps_instruments: Likewise for two instruments.
        keeps_drums: Whether drums decode as drums.
        keeps_rests: Whether a rest of nine bars keeps its length.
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
    dropped_notes: int | float
    label: str
    vocabulary: int
    bits_per_note: float
    surviving_share: float
    onset_error: float
    keeps_velocity: bool
    keeps_tempo: bool
    keeps_instruments: bool
    keeps_drums: bool
    keeps_rests: bool

    @property
    def kept_aspects(self) -> tuple[str, ...]:
        """The names of the `keeps_` fields that are true."""
        return tuple(aspect for aspect in ASPECTS if getattr(self, f"keeps_{aspect}"))

    def plot(
        self, ax: Any = None, *, label: str | None = None, beside: tuple[EncodingLengthSummary, ...] = ()
    ) -> tuple[Any, Any]:
        """Draw the windows' real and padded steps as a bar, with one more for each summary in `beside`."""
        figure, ax = axes(ax, size=(7.2, max(3, 1 + 0.45 * len(beside))))
        summaries = (self, *beside)
        rows, real = range(len(summaries)), [summary.steps for summary in summaries]
        padded = [s.steps / (1 - s.padding_share) - s.steps if s.steps else 0 for s in summaries]
        ax.barh(rows, real, label="data")
        bars = ax.barh(rows, padded, left=real, color="0.8", label="padding")
        ax.bar_label(bars, [f" {summary.windows:,} windows" for summary in summaries])
        labels = [self.label if label is None else label, *(summary.label for summary in beside)]
        ax.set_yticks(rows, [wrapped(text) for text in labels])
        ax.set(xlabel="Steps", ylim=(len(summaries) - 0.5, -0.5))
        ax.margins(x=0.45)
        ax.locator_params(axis="x", nbins=5)
        ax.legend()
        return figure, ax


def summarise_lengths(counts: LengthCounts, encoding: Encoding, options: LengthOptions) -> EncodingLengthSummary:
    all_decoded = counts.decoded_pieces == counts.pieces
    bits_per_step = sum(map(math.log2, encoding.fields))
    aspects: dict[str, Any] = {f"keeps_{aspect}": is_kept for aspect, is_kept in encoding.aspects.items()}
    return EncodingLengthSummary(
        encoding=encoding.name,
        pieces=counts.pieces,
        notes=counts.notes,
        steps=counts.steps,
        steps_per_piece=ratio(counts.steps, counts.pieces),
        notes_per_step=ratio(counts.notes, counts.steps),
        windows=counts.windows,
        padding_share=1 - ratio(counts.steps, counts.windows * options.window),
        window_ratio=ratio(counts.windows, counts.cp_windows),
        attention_ratio=ratio(counts.attention, counts.cp_attention),
        drum_notes=counts.drum_notes,
        moved_notes=counts.moved_notes,
        dropped_notes=counts.dropped_notes if counts.pieces_with_dropped == counts.pieces else math.nan,
        label=encoding.label,
        vocabulary=sum(encoding.fields),
        bits_per_note=ratio(counts.steps * bits_per_step, counts.notes),
        surviving_share=ratio(counts.surviving_notes, counts.given_notes) if all_decoded else math.nan,
        onset_error=ratio(counts.onset_error / ERROR_UNITS_PER_BEAT, counts.surviving_notes)
        if all_decoded
        else math.nan,
        **aspects,
    )
