"""Small MIDI scores."""

import numpy as np
from symusic import Note, Score, Track


def score_of(notes, resolution=480, drums=()):
    """Notes are (onset, duration, pitch), in beats."""
    score = Score(resolution)
    for is_drum, rows in ((False, notes), (True, drums)):
        track = Track(is_drum=is_drum)
        for onset, duration, pitch in rows:
            track.notes.append(Note(round(onset * resolution), round(duration * resolution), int(pitch), 80))
        score.tracks.append(track)
    return score


def random_score(seed, count=300, resolution=480):
    generator = np.random.default_rng(seed)
    onsets, durations = generator.integers(count * 8, size=count) / 32, generator.integers(1, 64, count) / 32
    return score_of(zip(onsets, durations, generator.integers(22, 108, count), strict=True), resolution)
