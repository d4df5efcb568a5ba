import miditok
import numpy as np
import pytest
import torch
from corpora import midi_files, midibert_split
from scores import random_score, score_of
from seeded import INPUTS
from symusic import Score

from earmetrics import EncodingLength, midi


def test_a_known_piece():
    score = score_of([(0, 1, 64), (0, 0.5, 60), (1.125, 0.0625, 22), (1.13, 20, 107), (12, 4, 60)])
    cp = [[0, 0, 38, 3], [1, 0, 42, 7], [1, 4, 0, 0], [1, 5, 85, 63], [0, 0, 38, 31]]
    assert midi.encode(score, "cp").tolist() == cp
    assert midi.encode(score, "measure").tolist() == [sum(cp[:4], []), cp[4] + list(midi.PAD) * 3]  # noqa: RUF017
    # MidiBERT pulls the last note one step early, into the bar before.
    assert midi.encode(score, exact_midibert=True)[-1].tolist() == [0, 15, 38, 31]


@pytest.mark.parametrize("seed", range(5))
def test_resolution_changes_nothing_and_decoding_inverts(seed):
    ids = midi.encode(random_score(seed))
    for resolution in (96, 384, 960):
        assert torch.equal(midi.encode(random_score(seed, resolution=resolution)), ids)
    packed = midi.encode(random_score(seed), "measure", notes_per_step=seed + 2)
    for form in (ids, packed, midi.windows(packed, length=32).ids):
        assert torch.equal(midi.encode(midi.decode(form)), ids)


@pytest.mark.parametrize("seed", range(5))
def test_a_decoded_file_encodes_to_the_same_ids(seed):
    generator = np.random.default_rng(seed)
    rows = generator.integers([0, 1, 60], [200, 65, 63], (300, 3)) / [4, 8, 1]  # Three pitches, so most notes overlap.
    ids = midi.encode(score_of(rows))
    score = midi.decode(ids)
    assert torch.equal(midi.encode(score.dumps_midi()), ids)
    sounding = [((rows[:, 2] == pitch) & (rows[:, 0] <= at) & (at < rows[:, :2].sum(1))).sum() for at, _, pitch in rows]
    assert len(score.tracks) == max(sounding)


def test_decoding_uses_one_track_where_it_can_and_no_more_than_midi_has():
    assert [track.note_num() for track in midi.decode([[0, 0, 38, 7], [1, 4, 38, 7], [1, 4, 40, 7]]).tracks] == [3]
    assert midi.decode(torch.zeros(0, 4)).note_num() == 0
    stacked = torch.tensor([[0, 0, 38, 7]] + [[1, 0, 38, 7]] * 65535)
    assert torch.equal(midi.encode(midi.decode(stacked[:300]).dumps_midi()), stacked[:300])
    with pytest.raises(ValueError, match="65535 notes of pitch 60"):
        midi.decode(stacked)


def test_real_pieces_round_trip_through_a_file(data):
    files = midi_files(data)[::40] + sorted(data.glob("midi-forms/*.mid"))
    for ids in map(midi.encode, files):
        assert torch.equal(midi.encode(midi.decode(ids).dumps_midi()), ids)
    assert len(files) == 79


def test_every_kind_of_source(tmp_path):
    score = score_of([(0, 1, 60), (2.5, 1, 62)])
    (tmp_path / "été.mid").write_bytes(score.dumps_midi())
    for source in (tmp_path / "été.mid", str(tmp_path / "été.mid"), score.dumps_midi(), score.to("quarter")):
        assert midi.encode(source).tolist() == [[0, 0, 38, 7], [1, 10, 40, 7]]


def test_drums_and_extreme_pitches():
    score = score_of([(0, 1, 21), (1, 1, 0), (2, 1, 108), (3, 1, 127)], drums=[(0, 1, 36)] * 3)
    assert (midi.encode(score)[:, 2] + 22).tolist() == [33, 24, 96, 103]
    metric = EncodingLength("cp")
    metric.update(score)
    assert (metric.summary().notes, metric.summary().drum_notes, metric.summary().moved_notes) == (4, 3, 4)
    with pytest.raises(ValueError, match="pitch 21"):
        midi.encode(score, exact_midibert=True)


def test_damaged_files_are_named(tmp_path):
    whole, file = score_of([(0, 1, 60)], drums=[(0, 1, 36)]).dumps_midi(), tmp_path / "bad.mid"
    smpte, no_ticks = whole[:12] + b"\xe7\x28" + whole[14:], whole[:12] + b"\0\0" + whole[14:]
    for data in [*(whole[:cut] for cut in range(len(whole))), b"RIFF" + whole, smpte, no_ticks]:
        file.write_bytes(data)
        with pytest.raises(ValueError, match=r"bad\.mid"):
            midi.encode(file)


@pytest.mark.parametrize(("name", "notes"), [("cc-over-127", 8), ("restrike-one-off", 7), ("last-unreleased", 7)])
def test_files_that_bend_the_standard(name, notes):
    assert EncodingLength("cp")(INPUTS / f"{name}.mid") == len(midi.encode(INPUTS / f"{name}.mid")) == notes


def test_running_status_after_a_system_exclusive_message_is_refused():
    with pytest.raises(ValueError, match=r"running-sysex\.mid is not valid MIDI.*no status byte"):
        midi.read(INPUTS / "running-sysex.mid")


@pytest.mark.parametrize("gaps", [1, 16], ids=["long", "wrapped"])
def test_a_huge_delta_time_is_refused(gaps):
    events = b"\0\x90\x3c\x50\x60\x3c\0" + gaps * b"\xff\xff\xff\x7f\x3c\x50\x60\x3c\0" + b"\0\xff\x2f\0"
    data = b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk" + len(events).to_bytes(4, "big") + events
    with pytest.raises(ValueError, match="limit of 100000 beats"):
        EncodingLength(miditok.REMI()).update(data)


@pytest.mark.filterwarnings("ignore:miditok")
def test_only_the_notes_that_an_encoding_holds_are_counted():
    metric = EncodingLength(miditok.Octuple())
    metric.update(INPUTS / "bars100.mid")
    summary = metric.summary()
    assert (summary.notes, summary.dropped_notes, summary.notes_per_step) == (60, 40, 1)


@pytest.mark.parametrize("kind", [miditok.REMI, miditok.CPWord, miditok.MIDILike, miditok.TSD, miditok.Structured])
@pytest.mark.parametrize("intervals", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_the_notes_held_are_those_that_decode(kind, intervals):
    tokenizer = kind(miditok.TokenizerConfig(pitch_range=(40, 80), use_pitch_intervals=intervals, use_programs=True))
    score = score_of([(k // 2, 1, 31 + k % 30 * 2) for k in range(60)], drums=[(0, 1, 50)])
    metric = EncodingLength(tokenizer, drums=True)
    metric.update(score)
    held = tokenizer.decode(tokenizer(score)).note_num()
    assert (metric.summary().notes, metric.summary().dropped_notes) == (held, 61 - held)
    assert held < 50


def test_random_damage_gives_valid_ids_or_an_error():
    whole, generator, errors = random_score(0, 20).dumps_midi(), np.random.default_rng(0), 0
    for _ in range(1000):
        data = bytearray(whole)
        data[generator.integers(len(data))] = generator.integers(256)
        try:
            ids = midi.encode(data)
        except ValueError:
            errors += 1
        else:
            assert ((ids >= 0) & (ids < torch.tensor(midi.PAD))).all()
    assert 0 < errors < 1000


def test_unusual_but_valid_files(data):
    counts = {file.stem: len(midi.encode(file)) for file in (data / "midi-forms").glob("*.mid")}
    assert len(counts) == 19
    assert [counts[f"test-{name}"] for name in ("empty", "c-major-scale", "all-gm-percussion")] == [0, 8, 0]


def test_midiberts_own_output(data):
    answers, total = np.load(data / "midibert-cp-pop909.npz"), 0
    for song in (f"{k:03}" for k in range(1, 21)):
        expected = answers[song] * [-1, 1, 1, 1] + [1, -1, -22, 0]
        np.testing.assert_array_equal(midi.encode(data / f"pop909/{song}/{song}.mid", exact_midibert=True), expected)
        total += len(expected)
    assert total == 33320


@pytest.mark.parametrize(
    ("corpus", "part", "encoding", "shortest", "counts"),
    [
        ("pianist8", "train", "cp", 256, [134, 136, 124, 280, 142, 129, 150, 91]),
        ("pianist8", "valid", "cp", 256, [16, 12, 15, 55, 21, 11, 16, 10]),
        ("pianist8", "test", "cp", 256, [17, 11, 18, 28, 20, 9, 14, 9]),
        ("emopia", "train", "cp", 1, [210, 255, 208, 251]),
        ("emopia", "valid", "cp", 1, [26, 32, 25, 31]),
        ("emopia", "test", "cp", 1, [26, 27, 25, 31]),
        ("pianist8", "test", "measure", 1, 49),
    ],
)
def test_published_segment_counts(data, corpus, part, encoding, shortest, counts):
    files, labels = midibert_split(data, corpus, part)
    cut = midi.windows([midi.encode(file, encoding, exact_midibert=True) for file in files], min_steps=shortest)
    assert (len(cut.ids) if encoding == "measure" else torch.tensor(labels)[cut.piece].bincount().tolist()) == counts


def test_windows_and_buckets():
    pieces = [midi.encode(random_score(k, count)) for k, count in enumerate([70, 0, 5, 33, 6, 7])]
    cut = midi.windows(pieces, length=32)
    assert (cut.mask.sum(1).tolist(), cut.piece.tolist()) == ([32, 32, 6, 5, 32, 1, 6, 7], [0, 0, 0, 2, 3, 3, 4, 5])
    assert torch.equal(cut.ids[cut.mask], torch.cat(pieces))
    batches = midi.length_buckets(cut.mask, steps=64)
    assert sorted(k for batch in batches for k in batch) == list(range(8))
    assert sorted(tuple(cut.select(batch).mask.shape) for batch in batches) == [(2, 32), (2, 32), (4, 6)]


def test_length_summary_by_hand():
    scores = [random_score(0, 70), random_score(1, 10), Score()]
    metric, from_ids = EncodingLength("measure", window=16), EncodingLength("measure", window=16)
    metric.update(scores)
    from_ids.update(torch.cat([midi.windows(midi.encode(score), length=70).ids for score in scores]))
    from_ids.update(midi.encode(scores[2]))
    summary = metric.summary()
    assert summary == from_ids.summary()
    assert (metric.compute(), summary.notes, summary.steps, summary.windows) == (7, 80, 21, 3)
    ratios = summary.notes_per_step, summary.padding_share, summary.window_ratio, summary.attention_ratio
    assert ratios == pytest.approx((80 / 21, 1 - 21 / 48, 3 / 6, (256 + 4 + 9) / (4 * 256 + 36 + 100)))


def test_remi_matches_miditok_on_the_same_fields():
    ids = torch.cat(
        [
            midi.encode(score_of([(k * 0.25 * (seed + 1), 0.25, 40 + k % 7 + j) for k in range(50) for j in (0, 12)]))
            for seed in range(3)
        ]
    )
    config = miditok.TokenizerConfig(beat_res={(0, 8): 4}, use_velocities=False, use_time_signatures=False)
    assert EncodingLength("cp-remi")(ids) == len(miditok.REMI(config)(midi.decode(ids))[0].ids)


@pytest.mark.parametrize("kind", [miditok.REMI, miditok.CPWord, miditok.Octuple, miditok.TSD])
@pytest.mark.parametrize("one_stream", [False, True])
def test_miditok_tokenizers(kind, one_stream):
    tokenizer = kind(miditok.TokenizerConfig(use_programs=one_stream))
    score = score_of([(k, 1, 60 + k % 5) for k in range(40)], drums=[(0, 1, 36)])
    sequences, metric = tokenizer(score), EncodingLength(tokenizer, drums=True)
    metric.update([score, Score()])
    assert metric.summary().steps == sum(len(s.ids) for s in ([sequences] if one_stream else sequences))
    assert metric.summary().notes == 41


def test_a_trained_bpe_tokenizer(tmp_path):
    files, tokenizer = [tmp_path / f"{k}.mid" for k in range(3)], miditok.REMI()
    for seed, file in enumerate(files):
        random_score(seed).dump_midi(file)
    before = EncodingLength(tokenizer)(files)
    tokenizer.train(vocab_size=len(tokenizer) + 200, files_paths=files)
    assert (
        before > EncodingLength(tokenizer)(files) == pytest.approx(np.mean([len(tokenizer(f)[0].ids) for f in files]))
    )


def test_bad_ids():
    for ids, message in ((torch.tensor([[0, 0, 99, 0]]), "no note"), (torch.zeros(3, 5), "4 x notes per step")):
        with pytest.raises(ValueError, match=message):
            EncodingLength().update(ids)
    with pytest.raises(ValueError, match="`encoding` must be"):
        EncodingLength("octuple")
