"""The MIDI jobs as a competent user would write them. It imports neither earmetrics nor torch, so it starts fast.

As a script, it takes a folder and the names of encodings, and prints their figures.
"""

import json
import sys
from pathlib import Path

import numpy as np
from symusic import Note, Score, Track

BUILT_IN = ("cp", "measure", "cp-remi")
LENGTHS, FIDELITY = ("notes", "steps", "windows"), ("surviving_share", "onset_error")


def columns(score):
    """The onsets, durations, pitches and track numbers of a score's notes."""
    tracks = [track.notes.numpy() for track in score.tracks]
    fields = [np.concatenate([t[name] for t in tracks], dtype=np.int64) for name in ("time", "duration", "pitch")]
    return *fields, np.repeat(np.arange(len(tracks)), [len(track["time"]) for track in tracks])


def midibert_ids(file):
    onset, duration, pitch, track = columns(Score(file))
    order = np.lexsort([pitch, track, onset])
    step = np.minimum((onset[order] + 59) // 120, (onset.max() - 1) // 120)
    same_bar = np.diff(step // 16, prepend=-1) == 0
    return np.stack([same_bar, step % 16, pitch[order] - 22, ((duration[order] + 29) // 60).clip(1, 64) - 1], 1)


def authors_ids(file):
    """MidiBERT's way: an object a note, a search of the whole grid for each, a scan for each bar, and named events.

    Its parser, miditoolkit, is replaced by the far faster symusic, so this understates its time.
    """
    notes = []
    for track in Score(file).tracks:
        notes += sorted(([note.time, note.pitch, note.duration] for note in track.notes), key=lambda note: note[:2])
    notes.sort(key=lambda note: note[0])
    grid, lengths = np.arange(0, notes[-1][0], 120), np.arange(60, 3841, 60)
    for note in notes:
        note[0] = grid[np.argmin(abs(grid - note[0]))]
    events = []
    for bar in range(0, notes[-1][0] + 1, 1920):
        for index, (onset, pitch, duration) in enumerate(note for note in notes if bar <= note[0] < bar + 1920):
            position = np.argmin(abs(np.linspace(bar, bar + 1920, 16, endpoint=False) - onset))
            length = np.argmin(abs(lengths - duration))
            events.append([f"Bar {min(index, 1)}", f"Position {position}", f"Pitch {pitch}", f"Duration {length}"])
    ranges = {"Bar": range(2), "Position": range(16), "Pitch": range(22, 108), "Duration": range(64)}
    ids = {f"{name} {value}": index for name, values in ranges.items() for index, value in enumerate(values)}
    return np.array([[ids[event] for event in note] for note in events])


def decoded(ids):
    """A score whose file holds the durations: each round takes the notes that overlap no earlier one of their pitch."""
    onset = ((np.cumsum(ids[:, 0] == 0) - 1) * 16 + ids[:, 1]) * 120
    notes = np.stack([onset, (ids[:, 3] + 1) * 60, ids[:, 2] + 22])[:, np.lexsort([onset, ids[:, 2]])]
    score = Score(480)
    while notes.size:
        start = notes[0] + (notes[2] << 32)
        is_clear = np.append(True, np.maximum.accumulate(start + notes[1])[:-1] <= start[1:])
        (time, duration, pitch), track = notes[:, is_clear].astype(np.int32), Track()
        track.notes = Note.from_numpy(time, duration, pitch.astype(np.int8), np.full(len(time), 64, np.int8))
        score.tracks.append(track)
        notes = notes[:, ~is_clear]
    return score


def built_in_figures(files, names, fidelity=True):
    """For corpora without drums or extreme pitches, in which every note survives and errs by its rounding."""
    totals, error = {name: np.zeros(3, np.int64) for name in names}, 0.0
    for file in files:
        score = Score(file)
        onset = np.concatenate([track.notes.numpy()["time"] for track in score.tracks], dtype=np.int64)
        step, notes = (8 * onset + score.tpq - 1) // (2 * score.tpq), len(onset)
        if fidelity:
            error += np.abs(step / 4 - onset / score.tpq).sum()
        step.sort()
        remi = 2 + np.count_nonzero(np.diff(step // 16)) + np.count_nonzero(np.diff(step)) + 2 * notes
        for name, total in totals.items():
            steps = {"cp": notes, "measure": -(-notes // 4), "cp-remi": remi}[name]
            total += notes, steps, -(-steps // 512)
    return [x for total in totals.values() for x in (*total.tolist(), *([1, error / total[0]] if fidelity else []))]


def tokenizer_figures(files, names):
    import miditok

    figures = []
    for tokenizer in (getattr(miditok, name.removeprefix("miditok."))() for name in names):
        given = notes = steps = windows = 0
        errors = []
        for file in files:
            score = Score(file)
            sequences = [sequence for sequence in tokenizer(score) if len(sequence)]
            back = tokenizer.decode(sequences)
            given, notes = given + score.note_num(), notes + back.note_num()
            steps += sum(map(len, sequences))
            windows += sum(-(-len(sequence) // 512) for sequence in sequences)
            errors += onset_errors(score, back)
        figures += [notes, steps, windows, len(errors) / given, np.mean(errors)]
    return figures


def onset_errors(source, back):
    from scipy.optimize import linear_sum_assignment

    (onset, _, pitch, _), (new_onset, _, new_pitch, _) = columns(source), columns(back)
    errors = []
    for key in np.unique(new_pitch):
        cost = np.abs(onset[pitch == key, None] / source.tpq - new_onset[new_pitch == key] / back.tpq)
        chosen = cost[linear_sum_assignment(np.where(cost <= 0.5, cost, 1e4))]
        errors += chosen[chosen <= 0.5].tolist()
    return errors


if __name__ == "__main__":
    folder, *encodings = sys.argv[1:]
    measure = built_in_figures if encodings[0] in BUILT_IN else tokenizer_figures
    print(json.dumps(measure(sorted(Path(folder).glob("*.mid")), encodings)))
