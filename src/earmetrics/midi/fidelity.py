"""What comes back from decoding: which notes of a piece, how far their onsets move, and which aspects of music."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from earmetrics.midi.reading import midi_library

ASPECTS = ("velocity", "tempo", "instruments", "drums", "rests")
TOLERANCE = 0.5  # In beats: twice the step of the coarsest usual grid.
_KEYS = 256
_PASSES = 8
_TICKS = 480
_AFTER_REST = 40  # In beats: nine empty bars after the other notes.


class Onsets(NamedTuple):
    """Notes sorted by key, and then by onset in beats. A key is a pitch, with 128 added for a drum."""

    keys: np.ndarray
    beats: np.ndarray

    def select(self, chosen: np.ndarray) -> Onsets:
        return Onsets(self.keys[chosen], self.beats[chosen])


class Survival(NamedTuple):
    """How many notes came back, and the sum of their onsets' absolute errors in beats."""

    notes: int
    error: float


def sorted_onsets(keys: np.ndarray, beats: np.ndarray) -> Onsets:
    # Bytes sort in linear time, and the onsets come as a few sorted runs.
    by_onset = np.argsort(beats, kind="stable")
    return Onsets(keys, beats).select(by_onset[np.argsort(keys[by_onset].astype(np.uint8), kind="stable")])


def onsets_of(score: Any) -> Onsets:
    keys, ticks = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    for track in score.tracks:
        notes = track.notes.numpy()
        keys.append(notes["pitch"].astype(np.int64) + 128 * track.is_drum)
        ticks.append(notes["time"])
    return sorted_onsets(np.concatenate(keys), np.concatenate(ticks) / score.tpq)


def survival(source: Onsets, decoded: Onsets) -> Survival:
    """Pair notes one to one, each with a decoded note of its key within `TOLERANCE`."""
    notes, error = 0, 0.0
    # What one pass leaves, such as a note half-way between two others, gets another.
    for pair in (_pair_in_order, *[_pair_with_nearest] * _PASSES):
        if not len(source.keys) or not len(decoded.keys):
            break
        paired, partners = pair(source, decoded)
        notes += len(paired)
        error += float(np.abs(source.beats[paired] - decoded.beats[partners]).sum())
        if len(paired) == len(source.keys) or (not len(paired) and pair is _pair_with_nearest):
            break
        source, decoded = _without(source, paired), _without(decoded, partners)
    return Survival(notes, error)


def _without(onsets: Onsets, indices: np.ndarray) -> Onsets:
    return Onsets(np.delete(onsets.keys, indices), np.delete(onsets.beats, indices))


def _pair_in_order(source: Onsets, decoded: Onsets) -> tuple[np.ndarray, np.ndarray]:
    """For the keys that lost no note, first with first and second with second, which has the least error."""
    is_whole = np.bincount(source.keys, minlength=_KEYS) == np.bincount(decoded.keys, minlength=_KEYS)
    paired, partners = np.flatnonzero(is_whole[source.keys]), np.flatnonzero(is_whole[decoded.keys])
    keys = source.keys[paired]
    is_whole[keys[np.abs(source.beats[paired] - decoded.beats[partners]) > TOLERANCE]] = False
    return paired[is_whole[keys]], partners[is_whole[keys]]


def _pair_with_nearest(source: Onsets, decoded: Onsets) -> tuple[np.ndarray, np.ndarray]:
    """Each note claims the nearest decoded onset of its key, and the notes there go to the nearest claimants."""
    # On one line, with the keys far apart, a single search serves all of them.
    span = np.ceil(max(source.beats.max(), decoded.beats.max())) + 2
    line = source.keys * span + source.beats
    places, firsts, counts = np.unique(decoded.keys * span + decoded.beats, return_index=True, return_counts=True)
    nearest = np.searchsorted((places[:-1] + places[1:]) / 2, line)
    distance = np.abs(places[nearest] - line)
    claimants = np.lexsort([distance, nearest])
    claimed = nearest[claimants]
    rank = np.arange(len(claimed)) - np.searchsorted(claimed, claimed)
    wins = (rank < counts[claimed]) & (distance[claimants] <= TOLERANCE)
    return claimants[wins], (firsts[claimed] + rank)[wins]


def kept_aspects(
    round_trip: Callable[[Any], Any], *, pitch: int = 60, drum: int = 38, programs: Sequence[int] = (0, 1)
) -> dict[str, bool]:
    """Found on a test piece, since the user's could not show them: a piano corpus has no drums to lose.

    `round_trip` encodes a score and decodes it. The pitch, drum and programs must be ones that it takes.
    """
    decoded = round_trip(_test_piece(pitch, drum, programs))
    tracks = [track for track in decoded.tracks if len(track.notes)]
    notes = [note for track in tracks for note in track.notes]
    return {
        "velocity": len({note.velocity for note in notes}) > 1,
        "tempo": len({tempo.mspq for tempo in decoded.tempos}) > 1,
        "instruments": len({track.program for track in tracks if not track.is_drum}) > 1,
        "drums": any(track.is_drum for track in tracks),
        "rests": any(round(note.time / decoded.tpq) == _AFTER_REST for note in notes),
    }


def _test_piece(pitch: int, drum: int, programs: Sequence[int]) -> Any:
    symusic = midi_library("symusic")
    score = symusic.Score(_TICKS)
    score.tempos.extend([symusic.Tempo(0, 50), symusic.Tempo(_TICKS, 200)])
    for track in (*(symusic.Track(program=program) for program in programs), symusic.Track(is_drum=True)):
        for beat, velocity in ((0, 20), (1, 120), (_AFTER_REST, 120)):
            track.notes.append(symusic.Note(beat * _TICKS, _TICKS // 2, drum if track.is_drum else pitch, velocity))
        score.tracks.append(track)
    return score
