"""CP, Measure and REMI on MidiBERT's fields, as encodings to be measured. The three hold the same information."""

from functools import cached_property
from typing import Any

import numpy as np

from earmetrics.midi.fidelity import kept_aspects
from earmetrics.midi.pieces import Encoded, Piece
from earmetrics.midi.vocabulary import PAD, VOCABULARY, note_ids, to_score

BUILT_IN = ("cp", "measure", "remi")
# A token for a bar, the real positions, pitches and durations, and padding and mask.
_REMI_VOCABULARY = 1 + sum(PAD[1:]) + 2


class BuiltInEncoding:
    """`fields` holds the size of the vocabulary of each id in a step."""

    def __init__(self, name: str, notes_per_step: int) -> None:
        self.name = self.label = self.settings = name
        self._notes_per_step = notes_per_step if name == "measure" else 1
        self.fields = (_REMI_VOCABULARY,) if name == "remi" else VOCABULARY * self._notes_per_step

    def check_unchanged(self) -> None:
        """Unlike a tokenizer, it cannot be trained."""

    def encode(self, piece: Piece, *, fidelity: bool) -> Encoded:
        ids = piece.notes.ids
        return Encoded(len(ids), [self._steps(ids)], piece.survival_in_cp if fidelity else None)

    @cached_property
    def aspects(self) -> dict[str, bool]:
        return kept_aspects(_round_trip)

    def _steps(self, ids: np.ndarray) -> int:
        if self.name != "remi":
            return -(-len(ids) // self._notes_per_step)
        # A token for each bar and each onset, and two for each note.
        new_bar = ids[:, 0] == 0
        new_onset = new_bar[1:] | (ids[1:, 1] != ids[:-1, 1])
        return int(np.count_nonzero(new_bar) + np.count_nonzero(new_onset)) + bool(len(ids)) + 2 * len(ids)


def _round_trip(score: Any) -> Any:
    return to_score(note_ids(score, "The test piece", exact_midibert=False).ids)
