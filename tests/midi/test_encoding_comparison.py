import math
import pickle

import miditok
import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scores import random_score, score_of
from symusic import Score

from earmetrics import EncodingLength, midi
from earmetrics.midi.fidelity import onsets_of, sorted_onsets, survival

pytestmark = pytest.mark.filterwarnings("ignore")


def summary_of(encoding, pieces, **options):
    metric = EncodingLength(encoding, **{"fidelity": True, **options})
    metric.update(pieces)
    return metric.summary()


def best_matching(source, decoded):
    """The most notes, and then the least error, by SciPy's assignment."""
    errors = []
    for key in np.unique(source.keys):
        cost = np.abs(source.beats[source.keys == key, None] - decoded.beats[decoded.keys == key])
        chosen = cost[linear_sum_assignment(np.where(cost <= 0.5, cost, 1e4))]
        errors += chosen[chosen <= 0.5].tolist()
    return len(errors), sum(errors)


def trained(tmp_path, seed, model="BPE"):
    tokenizer = miditok.REMI()
    random_score(seed).dump_midi(tmp_path / "train.mid")
    tokenizer.train(vocab_size=len(tokenizer) + 50, model=model, files_paths=[tmp_path / "train.mid"])
    return tokenizer


@pytest.mark.parametrize("encoding", ["cp", "measure", "cp-remi"])
def test_fidelity_by_hand(encoding):
    # The third note moves by an octave, and the last comes after empty bars.
    score = score_of([(0.1, 1, 60), (1.2, 1, 60), (2, 1, 21), (40.5, 1, 64)], drums=[(0, 1, 36)])
    summary = summary_of(encoding, score)
    assert (summary.surviving_share, summary.onset_error) == pytest.approx((3 / 4, (0.1 + 0.05) / 3))
    assert summary_of(encoding, score, drums=True).surviving_share == 3 / 5
    assert summary.kept_aspects == ()


def test_vocabulary_and_bits_by_hand():
    score, cp_bits = score_of([(k, 1, 60) for k in range(6)]), math.log2(4 * 18 * 88 * 66)
    octuple = miditok.Octuple()
    expected = {
        "cp": (176, cp_bits),
        "measure": (4 * 176, 8 * cp_bits / 6),
        "cp-remi": (169, (2 + 3 * 6) * math.log2(169) / 6),
        "Octuple": (len(octuple), math.log2(math.prod(map(len, octuple.vocab)))),
    }
    for encoding, figures in expected.items():
        summary = summary_of(encoding, score, fidelity=False)
        assert (summary.vocabulary, summary.bits_per_note) == pytest.approx(figures)


@pytest.mark.parametrize(("encoding", "grid"), [("cp", 4), ("miditok.REMI", 8), ("TSD:beat_res={(0,16):2}", 2)])
def test_uniform_onsets_err_by_a_quarter_of_the_grid(encoding, grid):
    generator = np.random.default_rng(grid)
    rows = np.stack([generator.uniform(0, 200, 3000), np.ones(3000), generator.integers(40, 80, 3000)], 1)
    summary = summary_of(encoding, score_of(rows))
    assert (summary.surviving_share, summary.onset_error) == (1, pytest.approx(1 / grid / 4, rel=0.04))


@pytest.mark.parametrize("seed", range(10))
def test_matching_is_the_best_assignment_when_notes_are_rounded_and_dropped(seed):
    generator = np.random.default_rng(seed)
    keys, beats = generator.choice([60, 61, 188], 300), generator.uniform(0, 100, 300)
    kept = (beats < 70) | (keys == 61)
    source, decoded = sorted_onsets(keys, beats), sorted_onsets(keys[kept], np.round(4 * beats[kept]) / 4)
    assert survival(source, decoded) == pytest.approx(best_matching(source, decoded))


def test_real_pieces_survive_as_the_best_assignment_says_and_another_song_does_not(data):
    first, second = (midi.read(data / f"pop909/{song}/{song}.mid") for song in ("001", "002"))
    for name in ("miditok.REMI", "Octuple", "REMI:remove_duplicated_notes=true,pitch_range=(50,80)"):
        tokenizer = midi.load_tokenizer(name)
        notes, error = best_matching(onsets_of(first), onsets_of(tokenizer.decode(tokenizer(first))))
        summary = summary_of(name, first)
        assert summary.surviving_share == notes / first.note_num()
        assert summary.onset_error == pytest.approx(error / notes, rel=0.01)
    assert survival(onsets_of(first), onsets_of(first)) == (first.note_num(), 0)
    assert survival(onsets_of(first), onsets_of(second)).notes < 0.2 * first.note_num()


@pytest.mark.parametrize("seed", range(3))
def test_cps_fidelity_is_that_of_its_decoded_file(seed):
    score = random_score(seed)
    decoded = midi.read(midi.decode(midi.encode(score)).dumps_midi())
    notes, error = best_matching(onsets_of(score), onsets_of(decoded))
    summary = summary_of("cp", score)
    assert (summary.surviving_share, summary.onset_error) == pytest.approx((notes / 300, error / notes))


def test_drums_that_midibert_encodes_as_pitches_do_not_survive():
    cp, remi = midi.compare_encodings(
        score_of([(0, 1, 60)], drums=[(0, 1, 36)]), ["cp", "REMI:use_programs=true"], exact_midibert=True
    ).summaries
    assert (cp.notes, cp.surviving_share, remi.notes, remi.surviving_share) == (2, 0.5, 2, 1)


def test_midiberts_grid_is_judged_in_the_files_own_ticks():
    summary = summary_of("cp", score_of([(k * 1.25, 1, 60) for k in range(40)], resolution=384), exact_midibert=True)
    # The last note alone is pulled a step of 120 ticks early.
    assert (summary.surviving_share, summary.onset_error) == pytest.approx((1, 120 / 384 / 40))


@pytest.mark.parametrize(
    ("encoding", "aspects"),
    [
        ("miditok.REMI", "velocity rests"),
        ("REMI:use_velocities=false,use_tempos=true,pitch_range=(70,90)", "tempo rests"),
        ("Octuple:use_programs=true,use_tempos=true", "velocity tempo instruments drums rests"),
        ("TSD:use_programs=true,programs=[24,33]", "velocity instruments rests"),
        ("TSD:use_programs=true,programs=[-1]", "velocity drums rests"),
        ("Octuple:max_bar_embedding=4", "velocity"),
        ("Structured", "velocity"),
    ],
)
def test_the_aspects_kept_follow_the_configuration(encoding, aspects):
    assert summary_of(encoding, Score()).kept_aspects == tuple(aspects.split())


@pytest.mark.parametrize("name", sorted(miditok.tokenizations.__all__))
def test_every_miditok_tokenizer_returns_a_piece_on_its_grid(name):
    options = {
        "MMM": ":base_tokenizer=REMI",
        "PerTok": ":ticks_per_quarter=480,use_microtiming=false,beat_res={(0,4):4},max_microtiming_shift=0.125",
    }
    summary = summary_of(name + options.get(name, ""), score_of([(k, 3, 60 + k % 5) for k in range(30)]))
    assert (summary.notes, summary.dropped_notes, summary.surviving_share, summary.onset_error) == (30, 0, 1, 0)


def test_all_encodings_get_the_same_notes():
    notes = [(k / 4, 1, 60 + k % 5) for k in range(200)]
    plain, with_drums = score_of(notes), score_of(notes, drums=[(k / 4, 0.25, 36) for k in range(100)])
    cp, remi = midi.compare_encodings(with_drums, ["cp", "miditok.REMI"]).summaries
    assert (cp.notes, remi.notes, remi.dropped_notes, remi.steps) == (200, 200, 100, len(miditok.REMI()(plain)[0]))
    assert with_drums.note_num() == 300
    cp, remi = midi.compare_encodings(with_drums, ["cp", "REMI:use_programs=true"], drums=True).summaries
    assert (cp.surviving_share, remi.surviving_share, remi.notes) == (2 / 3, 1, 300)


def test_dropping_notes_is_no_saving_against_cp():
    summary = summary_of("Octuple", score_of([(4 * k, 1, 60) for k in range(120)]), window=10)
    assert (summary.surviving_share, summary.window_ratio, summary.attention_ratio) == (0.5, 1, 1)


@pytest.mark.parametrize("one_stream", ["false", "true"])
def test_a_track_that_starts_past_octuples_last_bar_is_lost_and_not_an_error(one_stream):
    late = score_of([(400, 1, 60)])
    both = score_of([(0, 1, 60)], drums=[(400, 1, 36)])
    summary = summary_of(f"Octuple:use_programs={one_stream}", [late, both], drums=True)
    assert (summary.notes, summary.dropped_notes, summary.surviving_share) == (1, 2, 1 / 3)


def test_lengths_alone_decode_nothing(monkeypatch):
    metric = EncodingLength(miditok.REMI())
    with monkeypatch.context() as patch:
        patch.setattr(miditok.REMI, "decode", lambda *_: pytest.fail("It decoded."))
        metric(random_score(0))
    assert np.isnan([metric.summary().surviving_share, metric.summary().onset_error]).all()


def test_the_comparison_is_the_metric_and_a_failure_leaves_a_piece_out_for_all():
    class Picky(miditok.TSD):
        def encode(self, score, **options):
            return {}["Pitch_0"] if score.note_num() == 7 else super().encode(score, **options)

    pieces, errors = [random_score(0, 50), b"bad", random_score(1, 7), random_score(2, 30)], []
    comparison = midi.compare_encodings(pieces, ["measure", Picky()], on_error=errors.append)
    assert comparison.summaries == (summary_of("measure", pieces[::3]), summary_of(Picky(), pieces[::3]))
    assert comparison.left_out == tuple(pieces[1:3])
    assert "fails in miditok's Picky: KeyError" in str(errors[1])
    with pytest.raises(ValueError, match="not a MIDI file"):
        midi.compare_encodings(pieces)
    share, error = comparison.plot()[1]
    assert share.lines[0].get_xydata().tolist() == [[21 / 80, 100]]
    assert error.lines[1].get_ydata()[0] == comparison.summaries[1].onset_error


@pytest.mark.parametrize("model", ["BPE", "Unigram"])
def test_a_saved_tokenizer_is_the_same_tokenizer(tmp_path, model):
    tokenizer, piece = trained(tmp_path, 0, model), random_score(0)
    tokenizer.save(tmp_path / "tokenizer.json")
    metric = EncodingLength(tokenizer, fidelity=True)
    for source in (tmp_path / "tokenizer.json", str(tmp_path)):
        other = pickle.loads(pickle.dumps(EncodingLength(source, fidelity=True)))
        other.update(piece)
        metric.merge_state(other)
    summary = metric.summary()
    assert (summary.steps, summary.vocabulary) == (2 * len(tokenizer(piece)[0].ids), len(tokenizer))
    assert (summary.surviving_share, summary.onset_error) == (1, summary_of("miditok.REMI", piece).onset_error)
    assert summary.label.startswith(f"REMI + {model} #")


def test_configurations_are_told_apart(tmp_path):
    names = ["cp-remi", "REMI:use_tempos=true", "TSD", "REMI:num_velocities=8", "REMI:remove_duplicated_notes=true"]
    names += ["Octuple", "Octuple:max_bar_embedding=99"]
    metrics = [EncodingLength(encoding) for encoding in (*names, trained(tmp_path, 0), trained(tmp_path, 1))]
    for metric in metrics:
        metric.persistent(True)
        metric.update(random_score(0, 9))
    labels = [metric.summary().label for metric in metrics]
    assert (labels[: len(names)], len(set(labels))) == (names, len(metrics))
    for metric in metrics:
        for other in set(metrics) - {metric}:
            with pytest.raises(ValueError, match="same settings"):
                metric.merge_state(other)
            with pytest.raises(ValueError, match="other settings: encoding="):
                metric.load_state_dict(other.state_dict())
    equal = EncodingLength(miditok.REMI(miditok.TokenizerConfig(num_velocities=8)))
    equal.load_state_dict(metrics[3].state_dict())
    equal.merge_state(metrics[3])
    assert equal.summary().pieces == 2


def test_a_tokenizer_trained_after_the_metric_was_made_is_refused(tmp_path):
    tokenizer = trained(tmp_path, 0)
    metric = EncodingLength(tokenizer)
    tokenizer.train(vocab_size=len(tokenizer) + 20, files_paths=[tmp_path / "train.mid"])
    with pytest.raises(ValueError, match="Train it first"):
        metric.update(random_score(0))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("REMI:use_tempo=true", "use_tempo=true' must be NAME=VALUE"),
        ("REMI:use_tempos", "must be NAME=VALUE"),
        ("REMI:use_tempos=no", "true or false"),
        ("REMI:num_velocities=many", "cannot make REMI"),
        ("MMM", "base_tokenizer"),
        ("someone/tokenizer", "Octuple.*saved tokenizer"),
        (miditok.REMI, "must be a name, a path or"),
    ],
)
def test_bad_encodings(encoding, message):
    with pytest.raises(ValueError, match=message):
        EncodingLength(encoding)


@pytest.mark.parametrize("text", ["", "[]", '{"model": {}}', '{"tokenization": "miditok.REMI", "_model": "?"}'])
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(ValueError, match=r"odd\.json is not a tokenizer"):
        midi.load_tokenizer(tmp_path / "odd.json")


@pytest.mark.parametrize(("encoding", "dropped"), [("cp", 5), ("Octuple", math.nan)])
def test_what_a_released_state_never_recorded_stays_unknown(encoding, dropped):
    metric = EncodingLength(encoding, fidelity=True)
    metric.load_state_dict({"counts": [torch.tensor([2, 30, 30, 2, 500, 2, 500, 5, 1])]})
    metric.update(score_of([(0, 1, 60)]))
    summary = metric.summary()
    assert (summary.pieces, summary.steps, summary.drum_notes, summary.moved_notes) == (3, 31, 5, 1)
    figures = summary.dropped_notes, summary.surviving_share, summary.onset_error
    assert figures == pytest.approx((dropped, math.nan, math.nan), nan_ok=True)
