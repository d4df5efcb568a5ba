"""A score as one row of ids per note, in the vocabulary of MidiBERT-Piano, of Chou et al."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from earmetrics.midi.reading import midi_library

FIELDS = ("bar", "position", "pitch", "duration")
VOCABULARY = (4, 18, 88, 66)
PAD = (2, 16, 86, 64)
MASK = (3, 17, 87, 65)

_LOWEST, _HIGHEST = 22, 107
_POSITIONS_PER_BEAT, _POSITIONS_PER_BAR, _DURATIONS_PER_BEAT, _DURATIONS = 4, 16, 8, 64
_MIDIBERT_RESOLUTION = 480
_MOST_TRACKS = 2**16 - 1  # A MIDI header counts them in two bytes.


class Notes(NamedTuple):
    """(notes, 4) ids, and how many notes were left out as drums, or moved by octaves.

    `shifts` holds how far the grid moves each note that decodes as itself, in beats: not a drum, nor a moved note.
    """

    ids: np.ndarray
    shifts: np.ndarray
    drums: int = 0
    moved: int = 0


class IdTable(NamedTuple):
    """What an encoding's ids mean: each field's size and padding id, and how many notes each id of one field starts."""

    label: str
    sizes: tuple[int, ...]
    padding: tuple[int, ...]
    note_field: int
    notes: np.ndarray

    @property
    def step_shape(self) -> tuple[int, ...]:
        """A step of one field is a plain number."""
        return (len(self.sizes),) if len(self.sizes) > 1 else ()


def check_range(lowest: int, highest: Sequence[int], table: IdTable | None) -> None:
    """Refuse ids, given each field's highest, that are not of the table's encoding, or with none of CP or Measure."""
    label, sizes = (table.label, table.sizes) if table else ("CP or Measure", VOCABULARY)
    if lowest < 0 or any(top >= size for top, size in zip(highest, sizes, strict=False)):
        raise ValueError(
            f"These ids are not {label}: their fields must be from 0 to under {sizes}, but run from {lowest} to "
            f"{tuple(highest)}. Pass the `encoding` that made them."
        )


def note_ids(score: Any, name: str, exact_midibert: bool) -> Notes:
    tracks = [track.notes.numpy() for track in score.tracks if exact_midibert or not track.is_drum]
    sizes = [len(track["time"]) for track in tracks]
    drums = score.note_num() - sum(sizes)
    if not sum(sizes):
        return Notes(np.empty((0, 4), np.int64), np.empty(0), drums)
    onset, length, pitch = (
        np.concatenate([track[field] for track in tracks], dtype=np.int64) for field in ("time", "duration", "pitch")
    )
    resolution = _MIDIBERT_RESOLUTION if exact_midibert else score.tpq
    step = _nearest(onset * _POSITIONS_PER_BEAT, resolution)
    duration = _nearest(length * _DURATIONS_PER_BEAT, resolution).clip(1, _DURATIONS) - 1
    outside = (pitch < _LOWEST) | (pitch > _HIGHEST)
    if moved := int(np.count_nonzero(outside)):
        if exact_midibert:
            raise ValueError(f"{name} has the pitch {pitch[outside][0]}; MidiBERT takes {_LOWEST} to {_HIGHEST} only.")
        low, high = _LOWEST + (pitch - _LOWEST) % 12, _HIGHEST - (_HIGHEST - pitch) % 12
        pitch = np.where(outside, np.where(pitch < _LOWEST, low, high), pitch)
    altered = outside
    if exact_midibert:
        altered = np.repeat([track.is_drum for track in score.tracks], sizes)
        track = np.repeat(np.arange(len(sizes)), sizes)
        order = np.argsort((onset * len(sizes) + track) * 128 + pitch, kind="stable")
        # MidiBERT's grid stops short of the last onset.
        step = np.minimum(step, max(int(onset.max()) - 1, 0) * _POSITIONS_PER_BEAT // resolution)
    else:
        # Sorting by the ids themselves makes the order independent of the resolution and of the tracks.
        order = np.argsort((step * 128 + pitch) * _DURATIONS + duration)
    bar, position = np.divmod(step[order], _POSITIONS_PER_BAR)
    ids = np.zeros((len(order), 4), np.int64)
    ids[1:, 0], ids[:, 1], ids[:, 2], ids[:, 3] = bar[1:] == bar[:-1], position, pitch[order] - _LOWEST, duration[order]
    shifts = (step * (resolution / _POSITIONS_PER_BEAT) - onset) / score.tpq
    return Notes(ids, shifts[~altered], drums, moved)


def _nearest(numerator: np.ndarray, denominator: int) -> np.ndarray:
    """Rounded division, with ties going down."""
    return (2 * numerator + denominator - 1) // (2 * denominator)


def without_padding(ids: np.ndarray) -> np.ndarray:
    """The real (notes, 4) of CP or Measure ids, checked against the vocabulary."""
    if ids.ndim < 2 or ids.shape[-1] % 4:
        raise ValueError(f"Ids must be (steps, 4 x notes per step), but are {ids.shape}.")
    notes = ids.reshape(-1, 4)
    notes = notes[notes[:, 0] != PAD[0]]
    if (invalid := ((notes < 0) | (notes >= PAD)).any(1)).any():
        raise ValueError(f"The ids {notes[invalid][0].tolist()} are no note: each of {FIELDS} must be under {PAD}.")
    return notes


def to_score(notes: np.ndarray, *, separate_overlaps: bool = False) -> Any:
    """A piano score of (notes, 4) ids, in one track, or in as few as keep the notes of each pitch from overlapping."""
    symusic = midi_library("symusic")
    bar = np.cumsum(notes[:, 0] == 0)
    step = (bar - bar[:1]) * _POSITIONS_PER_BAR + notes[:, 1]
    onset = (step * (_MIDIBERT_RESOLUTION // _POSITIONS_PER_BEAT)).astype(np.int32)
    length = ((notes[:, 3] + 1) * (_MIDIBERT_RESOLUTION // _DURATIONS_PER_BEAT)).astype(np.int32)
    pitch = (notes[:, 2] + _LOWEST).astype(np.int8)
    track_of = _tracks_without_overlaps(onset, onset + length, pitch) if separate_overlaps else np.zeros_like(onset)
    score = symusic.Score(_MIDIBERT_RESOLUTION)
    for rows in np.split(np.argsort(track_of, kind="stable"), np.bincount(track_of).cumsum()[:-1]):
        track = symusic.Track()
        track.notes = symusic.Note.from_numpy(onset[rows], length[rows], pitch[rows], np.full(len(rows), 64, np.int8))
        score.tracks.append(track)
    score.tempos.append(symusic.Tempo(0, 120))
    score.time_signatures.append(symusic.TimeSignature(0, 4, 4))
    return score


def _tracks_without_overlaps(onset: np.ndarray, end: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """The first track in which each note's pitch is silent. A note-off does not say which note of its pitch it ends."""
    order = np.lexsort([onset, pitch])
    # On one line, with the pitches far apart, no two pitches overlap.
    starts, stops = (ticks[order] + (pitch[order].astype(np.int64) << 32) for ticks in (onset, end))
    overlaps = np.flatnonzero(starts[1:] < np.maximum.accumulate(stops)[:-1])
    involved = np.union1d(overlaps, overlaps + 1)
    chosen: list[int] = []
    sounding: list[tuple[int, int]] = []
    free: list[int] = []
    for start, stop in zip(starts[involved].tolist(), stops[involved].tolist(), strict=True):
        while sounding and sounding[0][0] <= start:
            heapq.heappush(free, heapq.heappop(sounding)[1])
        chosen.append(heapq.heappop(free) if free else len(sounding))
        heapq.heappush(sounding, (stop, chosen[-1]))
        if len(sounding) > _MOST_TRACKS:
            raise ValueError(f"Over {_MOST_TRACKS} notes of pitch {start >> 32} sound at once, which MIDI cannot hold.")
    tracks = np.zeros(len(order), np.int64)
    tracks[order[involved]] = chosen
    return tracks
