"""Counts the steps and windows that a piece takes in an encoding."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from earmetrics.checks import check_choice, check_integer
from earmetrics.midi.reading import Source, name_of, read
from earmetrics.midi.vocabulary import Notes, note_ids, to_score

ENCODINGS = ("cp", "measure", "remi")
# miditok has one such token for each note.
_NOTE_TOKENS = ("Pitch_", "PitchDrum_", "NoteOn_", "DrumOn_", "PitchIntervalTime_", "PitchIntervalChord_")


class LengthCounts(NamedTuple):
    """Counts that add up over pieces. Attention is the sum of the squares of the windows' real lengths."""

    pieces: int
    notes: int
    steps: int
    windows: int
    attention: int
    cp_windows: int
    cp_attention: int
    drum_notes: int
    moved_notes: int
    dropped_notes: int

    @classmethod
    def total(cls, counts: Iterable["LengthCounts"]) -> "LengthCounts":
        return cls(*map(sum, zip(*counts, strict=True)))


class LengthCounter(NamedTuple):
    """Build one with `length_counter`, which checks it."""

    encoding: Any
    notes_per_step: int
    window: int
    exact_midibert: bool

    def of_source(self, source: Source) -> LengthCounts:
        score = read(source)
        return self.of_notes(note_ids(score, name_of(source), self.exact_midibert), score)

    def of_notes(self, notes: Notes, score: Any = None) -> LengthCounts:
        count = len(notes.ids)
        if isinstance(self.encoding, str):
            encoded, sequences, dropped = count, [self._steps(notes.ids)], notes.drums
        else:
            encoded, sequences = self._tokenize(to_score(notes.ids) if score is None else score)
            dropped = count + notes.drums - encoded
        costs = (*self._window_costs(sequences), *self._window_costs([count]))
        return LengthCounts(1, encoded, sum(sequences), *costs, notes.drums, notes.moved, dropped)

    def _steps(self, ids: np.ndarray) -> int:
        if self.encoding != "remi":
            return -(-len(ids) // (1 if self.encoding == "cp" else self.notes_per_step))
        # A token for each bar and each onset, and two for each note.
        new_bar = ids[:, 0] == 0
        new_onset = new_bar | (np.diff(ids[:, 1], prepend=-1) != 0)
        return int(new_bar.sum() + new_onset.sum()) + 2 * len(ids)

    def _tokenize(self, score: Any) -> tuple[int, list[int]]:
        """The notes that a miditok tokenizer keeps, and the length of each sequence that it makes."""
        prepared = self.encoding.preprocess_score(score)
        if not prepared.note_num():
            return 0, []
        result = self.encoding.encode(prepared, no_preprocess_score=True)
        sequences = result if isinstance(result, list) else [result]
        # The tokens are counted, not the score's notes: Octuple, for one, stops after 60 bars.
        tokens = chain.from_iterable(sequence.tokens for sequence in sequences)
        fields = chain.from_iterable(tokens) if self.encoding.is_multi_voc else tokens
        return sum(field.startswith(_NOTE_TOKENS) for field in fields), [len(sequence.ids) for sequence in sequences]

    def _window_costs(self, sequences: list[int]) -> tuple[int, int]:
        cuts = [divmod(steps, self.window) for steps in sequences]
        windows = sum(full + (rest > 0) for full, rest in cuts)
        return windows, sum(full * self.window**2 + rest**2 for full, rest in cuts)


def length_counter(encoding: Any, notes_per_step: int, window: int, exact_midibert: bool) -> LengthCounter:
    if not hasattr(encoding, "preprocess_score"):
        check_choice("encoding", encoding, ENCODINGS)
    check_integer("notes_per_step", notes_per_step, 1, 1024)
    check_integer("window", window, 1, 2**24)
    check_choice("exact_midibert", exact_midibert, (True, False))
    return LengthCounter(encoding, int(notes_per_step), int(window), exact_midibert)
