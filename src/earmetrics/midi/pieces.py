"""A piece, read once for any number of encodings, and what an encoding makes of it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from earmetrics.midi.fidelity import TOLERANCE, Onsets, Survival, onsets_of
from earmetrics.midi.reading import Source, name_of, read
from earmetrics.midi.vocabulary import Notes, note_ids, to_score, without_padding


class Encoded(NamedTuple):
    """The notes that an encoding holds, the steps of each sequence that it makes, and what survives, if asked."""

    notes: int
    sequences: list[int]
    survival: Survival | None


class Piece:
    """Each form of the piece is made when an encoding first needs it.

    Args:
        source: What `read` takes, or an array of CP ids.
        exact_midibert: As in `encode`.
        drums: Whether `score` has the drum tracks.
    """

    def __init__(self, source: Source, *, exact_midibert: bool, drums: bool) -> None:
        self.name, self._drums = name_of(source), drums
        if isinstance(source, np.ndarray):
            ids = without_padding(source)
            self._whole, self.notes = None, Notes(ids, np.zeros(len(ids)))
        else:
            self._whole = read(source)
            self.notes = note_ids(self._whole, self.name, exact_midibert)

    @property
    def given_notes(self) -> int:
        return len(self.notes.ids) + self.notes.drums * self._drums

    @cached_property
    def score(self) -> Any:
        """The notes that every encoding is given."""
        if self._whole is None:
            return to_score(self.notes.ids)
        if self._drums or not self.notes.drums:
            return self._whole
        score = self._whole.copy()
        score.tracks = [track for track in score.tracks if not track.is_drum]
        return score

    @cached_property
    def onsets(self) -> Onsets:
        return onsets_of(self.score)

    @cached_property
    def survival_in_cp(self) -> Survival:
        """Each note's ids are known, so no matching is needed, and an empty bar displaces none of the later notes."""
        errors = np.abs(self.notes.shifts)
        errors = errors[errors <= TOLERANCE]
        return Survival(len(errors), float(errors.sum()))
