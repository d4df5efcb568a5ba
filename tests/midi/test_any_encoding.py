"""Training on an encoding that was compared: its ids, its windows and its notes per second."""

import warnings

import miditok
import pytest
import torch
from scores import random_score, score_of

from earmetrics import EncodingLength, EncodingThroughput, midi

OPTIONS = {
    "MMM": ":base_tokenizer=REMI",
    "PerTok": ":ticks_per_quarter=480,use_microtiming=false,beat_res={(0,4):4},max_microtiming_shift=0.125",
}
NAMES = [f"miditok.{name}{OPTIONS.get(name, '')}" for name in sorted(miditok.tokenizations.__all__)]


def duet():
    """50 notes on two instruments, some of them held over a beat, and a drum."""
    score = score_of([(k, 3, 60 + k % 5) for k in range(30)], drums=[(0, 1, 36)])
    second = score_of([(k / 2, 0.5, 40) for k in range(20)]).tracks[0]
    second.program = 32
    score.tracks.append(second)
    return score


def check_against_the_comparison(encoding):
    pieces = [duet(), score_of([]), score_of([(0, 1, 60)])]
    windows = midi.windows([midi.encode(piece, encoding) for piece in pieces], encoding, length=16)
    (compared,) = midi.compare_encodings(pieces, [encoding], window=16).summaries
    assert (len(windows.ids), windows.mask.sum()) == (compared.windows, compared.steps)
    assert set(windows.piece.tolist()) == {0, 2}
    metric = EncodingThroughput(encoding)
    for indices in midi.length_buckets(windows.mask, steps=32):
        metric.update(windows.select(indices, trim=False), 1.0)
    summary = metric.summary()
    assert summary.notes_per_second * summary.seconds == pytest.approx(51) == compared.notes
    assert summary.padding_share == pytest.approx(compared.padding_share)


@pytest.mark.parametrize("encoding", ["cp", "measure", "cp-remi", "REMI:use_programs=true", *NAMES])
def test_windows_and_notes_are_those_that_were_compared(encoding):
    check_against_the_comparison(encoding)


@pytest.mark.parametrize("model", ["BPE", "Unigram", "WordPiece"])
def test_a_learnt_id_counts_every_note_in_it(model, tmp_path):
    duet().dump_midi(tmp_path / "duet.mid")
    tokenizer = miditok.REMI()
    tokenizer.train(len(tokenizer) + 30, model, files_paths=[tmp_path / "duet.mid"] * 5)
    tokenizer.save(tmp_path / "learnt.json")
    assert len(midi.encode(duet(), tokenizer)) < len(midi.encode(duet(), "miditok.REMI"))
    check_against_the_comparison(tmp_path / "learnt.json")


@pytest.mark.parametrize("kind", [miditok.REMI, miditok.Octuple, miditok.CPWord])
def test_each_track_gets_miditoks_ids_and_its_own_window(kind):
    tokenizer = kind()
    windows = midi.windows(midi.encode(duet(), tokenizer, drums=True), tokenizer)
    assert [ids[mask].tolist() for ids, mask, _ in zip(*windows, strict=True)] == [s.ids for s in tokenizer(duet())]
    assert (windows.ids[~windows.mask] == tokenizer.pad_token_id).all()
    assert EncodingThroughput(tokenizer)({"input_ids": windows.ids, "attention_mask": windows.mask}, 1.0) == 51


def test_the_ids_of_cp_remi():
    score = midi.decode([[0, 0, 38, 7], [1, 0, 42, 7], [1, 4, 0, 0], [0, 4, 85, 63]])
    assert midi.encode(score, "cp-remi").tolist() == [0, 1, 55, 110, 59, 110, 5, 17, 103, 0, 5, 102, 166]


@pytest.mark.parametrize(
    ("made_by", "given_as", "message"),
    [
        ("TSD", "cp", "`encoding`"),
        ("Octuple:use_programs=true,use_tempos=true", "cp", "not CP or Measure.*`encoding`"),
        ("TSD", "cp-remi", "not cp-remi"),
        ("cp", "Octuple", "Octuple has"),
    ],
)
def test_ids_of_another_encoding_are_refused(made_by, given_as, message):
    ids, metric = midi.encode(random_score(0), made_by), EncodingThroughput(given_as)
    with pytest.raises(ValueError, match=message):
        midi.windows([ids], given_as)
    with pytest.raises(ValueError, match=message):
        metric.update(midi.windows(ids, made_by), 1.0)
    assert metric.compute().isnan()


def test_a_tokenizers_rate_takes_no_mask_and_no_other_encodings_state():
    metric = EncodingThroughput("TSD")
    with pytest.raises(ValueError, match="integer ids"):
        metric.update(torch.ones(2, 3, dtype=torch.bool), 1.0)
    with pytest.raises(ValueError, match="same settings"):
        metric.merge_state(EncodingThroughput())


@pytest.mark.parametrize(("name", "meant"), [("remi", "cp-remi"), ("REMI", "miditok.REMI")])
def test_letter_case_never_chooses_an_encoding_without_a_word(name, meant):
    score = random_score(0, 20)
    with warnings.catch_warnings(action="error"):
        ids = midi.encode(score, meant)
        midi.compare_encodings([score])
    calls = (
        lambda encoding: midi.encode(score, encoding).tolist(),
        lambda encoding: midi.windows(ids, encoding).ids.tolist(),
        lambda encoding: midi.compare_encodings([score], [encoding]),
        lambda encoding: EncodingLength(encoding)(score),
        lambda encoding: EncodingThroughput(encoding)(ids[None], 1.0),
    )
    for call in calls:
        with pytest.warns(UserWarning, match=f"'{name}' is taken as '{meant}'") as caught:
            assert call(name) == call(meant)
        assert [warning.filename for warning in caught] == [__file__]
