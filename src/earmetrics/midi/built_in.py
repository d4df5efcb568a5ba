"""CP, Measure and REMI on MidiBERT's fields. The three hold the same information."""

from functools import cached_property
from itertools import accumulate

import numpy as np

from earmetrics.midi.fidelity import kept_aspects
from earmetrics.midi.pieces import Encoded, Piece
from earmetrics.midi.vocabulary import PAD, VOCABULARY, IdTable, note_ids, to_score

BUILT_IN = ("cp", "measure", "cp-remi")
# REMI's ids: one for a bar, then the real positions, pitches and durations, then padding and mask.
_REMI_BAR, _REMI_POSITIONS, _REMI_PITCHES, _REMI_DURATIONS, _REMI_PAD = accumulate((1, *PAD[1:]), initial=0)
_REMI_VOCABULARY = _REMI_PAD + 2


class BuiltInEncoding:
    """`fields` holds the size of the vocabulary of each id in a step."""

    def __init__(self, name: str, notes_per_step: int) -> None:
        self._is_remi = name == "cp-remi"
        self.label = name
        self.name = self.settings = "remi" if self._is_remi else name  # As saved results and states have it.
        self._notes_per_step = notes_per_step if name == "measure" else 1
        self.fields = (_REMI_VOCABULARY,) if self._is_remi else VOCABULARY * self._notes_per_step

    def check_unchanged(self) -> None:
        """Unlike a tokenizer, it cannot be trained."""

    def encode(self, piece: Piece, *, fidelity: bool) -> Encoded:
        notes = piece.notes.ids
        steps = np.count_nonzero(_remi_tokens(notes)) if self._is_remi else -(-len(notes) // self._notes_per_step)
        return Encoded(len(notes), [int(steps)], piece.survival_in_cp if fidelity else None)

    def ids(self, piece: Piece) -> np.ndarray:
        notes = piece.notes.ids
        if self._is_remi:
            tokens = notes + np.array([_REMI_BAR, _REMI_POSITIONS, _REMI_PITCHES, _REMI_DURATIONS])
            return tokens[_remi_tokens(notes)]
        padding = np.full((-len(notes) % self._notes_per_step, 4), PAD)
        return np.concatenate([notes, padding]).reshape(-1, len(self.fields))

    @cached_property
    def id_table(self) -> IdTable | None:
        """CP and Measure need none, as the shape of their ids tells their fields."""
        if not self._is_remi:
            return None
        ids = np.arange(_REMI_VOCABULARY)
        is_pitch = (ids >= _REMI_PITCHES) & (ids < _REMI_DURATIONS)
        return IdTable(self.label, self.fields, (_REMI_PAD,), 0, is_pitch.astype(np.int64))

    @cached_property
    def aspects(self) -> dict[str, bool]:
        return kept_aspects(lambda score: to_score(note_ids(score, "The test piece", exact_midibert=False).ids))


def _remi_tokens(notes: np.ndarray) -> np.ndarray:
    """Which of the (notes, 4) fields REMI spends a token on: a new bar, a new onset, and every pitch and duration."""
    is_token = np.ones(notes.shape, bool)
    is_token[:, 0] = notes[:, 0] == 0
    is_token[1:, 1] = is_token[1:, 0] | (notes[1:, 1] != notes[:-1, 1])
    return is_token
