"""Counts the steps and windows that a piece takes in an encoding, and the notes that survive it."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from earmetrics.checks import check_choice, check_integer
from earmetrics.midi.built_in import BUILT_IN, BuiltInEncoding
from earmetrics.midi.pieces import Piece
from earmetrics.midi.reading import Source
from earmetrics.midi.tokenizers import TokenizerEncoding, load_tokenizer

Encoding = BuiltInEncoding | TokenizerEncoding
ERROR_UNITS_PER_BEAT = 10**9  # As an integer, the sum does not depend on the order of the pieces.
_BY_LETTER_CASE = {"remi": "cp-remi", "REMI": "miditok.REMI"}


class LengthCounts(NamedTuple):
    """Counts that add up over pieces. Attention is the sum of the squares of the windows' real lengths.

    0.1.0 saved the first nine. The later ones come with the number of pieces that they cover, so a sum that includes
    other pieces is known to be incomplete.
    """

    pieces: int
    notes: int
    steps: int
    windows: int
    attention: int
    cp_windows: int
    cp_attention: int
    drum_notes: int
    moved_notes: int
    pieces_with_dropped: int = 0
    dropped_notes: int = 0
    decoded_pieces: int = 0
    given_notes: int = 0
    surviving_notes: int = 0
    onset_error: int = 0

    @classmethod
    def total(cls, counts: Iterable[LengthCounts]) -> LengthCounts:
        return cls(*map(sum, zip(*counts, strict=True)))


class LengthOptions(NamedTuple):
    """Build one with `length_options`, which checks it."""

    notes_per_step: int
    window: int
    exact_midibert: bool
    drums: bool
    fidelity: bool

    def read(self, source: Source) -> Piece:
        # MidiBERT encodes drums as pitches, so the same notes include them.
        return Piece(source, exact_midibert=self.exact_midibert, drums=self.drums or self.exact_midibert)


def length_options(
    *, notes_per_step: int, exact_midibert: bool, drums: bool, window: int = 512, fidelity: bool = False
) -> LengthOptions:
    check_integer("notes_per_step", notes_per_step, 1, 1024)
    check_integer("window", window, 1, 2**24)
    for name, value in (("exact_midibert", exact_midibert), ("drums", drums), ("fidelity", fidelity)):
        check_choice(name, value, (True, False))
    return LengthOptions(int(notes_per_step), int(window), bool(exact_midibert), bool(drums), bool(fidelity))


def as_encoding(encoding: Any, notes_per_step: int = 4) -> Encoding:
    if isinstance(encoding, str) and encoding in _BY_LETTER_CASE:
        warnings.warn(
            f"{encoding!r} is taken as {_BY_LETTER_CASE[encoding]!r}, by its letter case. Write 'cp-remi' for REMI on "
            "CP's grid and fields, or 'miditok.REMI' for miditok's, which has velocities and a finer grid.",
            skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),),
        )
        encoding = _BY_LETTER_CASE[encoding]
    if isinstance(encoding, str) and encoding in BUILT_IN:
        return BuiltInEncoding(encoding, notes_per_step)
    if isinstance(encoding, str | os.PathLike):
        return TokenizerEncoding(load_tokenizer(encoding))
    if isinstance(encoding, type) or not hasattr(encoding, "preprocess_score"):
        raise ValueError(f"`encoding` must be a name, a path or a miditok tokenizer, but got {encoding!r}.")
    return TokenizerEncoding(encoding)


def count_piece(piece: Piece, encoding: Encoding, options: LengthOptions) -> LengthCounts:
    notes, sequences, survival = encoding.encode(piece, fidelity=options.fidelity)
    windows, attention = _window_costs(sequences, options.window)
    # CP is charged for the notes that this encoding holds, so that dropping notes does not look like a saving.
    cp_windows, cp_attention = _window_costs([notes], options.window)
    return LengthCounts(
        pieces=1,
        notes=notes,
        steps=sum(sequences),
        windows=windows,
        attention=attention,
        cp_windows=cp_windows,
        cp_attention=cp_attention,
        drum_notes=piece.notes.drums,
        moved_notes=piece.notes.moved,
        pieces_with_dropped=1,
        dropped_notes=len(piece.notes.ids) + piece.notes.drums - notes,
        decoded_pieces=int(survival is not None),
        given_notes=piece.given_notes,
        surviving_notes=survival.notes if survival else 0,
        onset_error=round(survival.error * ERROR_UNITS_PER_BEAT) if survival else 0,
    )


def from_released_counts(saved: list[int], encoding: Encoding) -> LengthCounts:
    """0.1.0 did not count dropped notes. The built-in encodings drop the drums and no others, so theirs are known."""
    counts = LengthCounts(*saved)
    if isinstance(encoding, BuiltInEncoding):
        return counts._replace(pieces_with_dropped=counts.pieces, dropped_notes=counts.drum_notes)
    return counts


def _window_costs(sequences: list[int], window: int) -> tuple[int, int]:
    windows = attention = 0
    for steps in sequences:
        full, rest = divmod(steps, window)
        windows += full + (rest > 0)
        attention += full * window**2 + rest**2
    return windows, attention
