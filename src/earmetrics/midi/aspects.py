"""Which aspects of music an encoding keeps, found by decoding a short piece that has them all.

The user's pieces could not show it: a piano corpus has no second instrument and no drums to lose.
"""

from collections.abc import Callable, Sequence
from typing import Any

from earmetrics.midi.reading import midi_library

ASPECTS = ("velocity", "tempo", "instruments", "drums", "rests")
_TICKS = 480
_AFTER_REST = 40  # In beats: nine empty bars after the other notes.


def kept_aspects(
    round_trip: Callable[[Any], Any], *, pitch: int = 60, drum: int = 38, programs: Sequence[int] = (0, 1)
) -> dict[str, bool]:
    """`round_trip` encodes a score and decodes it. The pitch, drum and programs must be ones that it takes."""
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
