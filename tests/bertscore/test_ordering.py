"""Ordered matching, against a search of every path and on sequences whose answer is known."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from seeded import clip, frames, noise

from earmetrics import AudioBERTScore, calibrate, similarity_timeline
from earmetrics.functional import audio_bert_score, bert_score


def ordered(preds, target, **options):
    return bert_score(preds, target, **{"lam": 1, "matching": "ordered"} | options)


def by_every_path(own, other):
    cosines = (F.normalize(own, dim=1) @ F.normalize(other, dim=1).T).numpy()
    blocks = [cosines[start : start + 3] for start in range(0, len(own), 3)]
    windows = [slice(max(start, 0), start + 6) for start in range(-4, len(other), 2)]
    gains = np.array([[block[:, window].max(1).sum() for window in windows] for block in blocks])
    totals = (
        gains[range(len(blocks)), path].sum() - 0.15 * (np.diff(path) == 0) @ list(map(len, blocks[1:]))
        for path in combinations_with_replacement(range(len(windows)), len(blocks))
    )
    best = cosines.max(1).mean()
    return min(best, max(totals) / len(own) + 0.25 * (1 - best))


@pytest.mark.parametrize("seed", range(12))
def test_the_path_is_the_best_of_all(seed):
    target = noise(9 + seed % 5, 6, seed=seed).double()
    preds = target[torch.from_numpy(np.random.default_rng(seed).integers(len(target), size=8 + seed % 7))]
    preds = preds + noise(*preds.shape, seed=99) / 3
    scores = ordered(preds, target)
    expected = by_every_path(preds, target), by_every_path(target, preds)
    assert (scores.precision.item(), scores.recall.item()) == pytest.approx(expected, abs=1e-9)
    assert scores.f1 < bert_score(preds, target, lam=1).f1


def test_tempo_is_free_and_rearrangement_is_not():
    tokens = torch.eye(120)
    slower = tokens[(torch.arange(168) / 1.4).long()]
    assert ordered(slower, tokens).f1 == pytest.approx(1)
    # One half matches. The other's 20 blocks of three tokens find two windows left, so 18 pay for a repeat.
    assert ordered(tokens.roll(60, 0), tokens).f1 == pytest.approx(0.5 - 0.15 * 18 * 3 / 120)
    twice = ordered(tokens.repeat(2, 1), tokens)
    assert twice.precision == pytest.approx(0.5, abs=0.06)
    assert twice.recall == pytest.approx(1)


def test_the_charge_is_the_same_under_any_p_norm():
    tokens = noise(60, 16)
    charges = [
        bert_score(tokens.flip(0), tokens, **options).recall - ordered(tokens.flip(0), tokens, **options).recall
        for options in ({"lam": 1}, {"lam": -3.5}, {"lam": 0.5, "p": 4})
    ]
    assert torch.stack(charges).tolist() == pytest.approx([charges[0].item()] * 3, abs=1e-5)
    assert charges[0] > 0.3


def test_only_cochlea_is_ordered_by_default(toy_ast):
    sound = clip("rise_10s")[:64000]
    for extractor in ("cochlea", toy_ast, "openai/whisper-tiny", frames):
        default, in_order, in_any = (
            audio_bert_score(sound.roll(32000), sound, extractor=extractor, sample_rate=16000, matching=matching).f1
            for matching in (None, "ordered", "any")
        )
        assert in_order <= in_any
        assert default == (in_order if extractor == "cochlea" else in_any)
    assert in_order < 0.9 * in_any
    with pytest.raises(ValueError, match="`matching` must be one of"):
        AudioBERTScore(matching="dtw")


@pytest.mark.parametrize("most_blocks", [4096, 5])
def test_a_score_does_not_depend_on_its_batch(monkeypatch, most_blocks):
    monkeypatch.setattr("earmetrics.bertscore.ordering._MOST_BLOCKS", most_blocks)
    monkeypatch.setattr("earmetrics.bertscore.maths._LEAST_ROWS", 1)
    sound, options = clip("rise_10s")[::4], {"extractor": "cochlea", "sample_rate": 16000, "cache_mb": 0}
    preds = [sound[:n].roll(n // 3) for n in (300, 9000, 12000, 20000, 40000)]
    target = [torch.stack([sound[:n], sound[:n] / 2])[: 1 + n % 2] for n in (9000, 300, 14001, 19001, 30000)]
    together = torch.stack(audio_bert_score(preds, target, **options))
    monkeypatch.setattr("earmetrics.bertscore.maths.budget", lambda _: 9000)
    alone = [torch.stack(audio_bert_score([a], [b], **options)) for a, b in zip(preds, target, strict=True)]
    torch.testing.assert_close(together, torch.cat(alone, 1), atol=1e-5, rtol=0)


def test_the_gradient_is_that_of_the_path():
    target = noise(20, 5).double()
    preds = (target.roll(9, 0) + noise(20, 5, seed=1) / 9).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ordered(x, target).f1, preds)


def test_the_timeline_shows_what_is_out_of_order():
    sound = clip("rise_10s")
    looped = torch.cat([sound[:96000], sound[16000:48000]])
    timeline = similarity_timeline(looped, sound[:96000], extractor="cochlea", sample_rate=16000)
    assert timeline.generated[:250].min() > 0.99 > 0.9 > timeline.generated[630:780].max()
    assert timeline.any_order[0][630:780].min() > 0.99
    assert "out of order" in timeline.plot()[1].collections[0].get_label()
    assert similarity_timeline(looped, sound, extractor="cochlea", sample_rate=16000, matching="any").any_order is None


@pytest.mark.parametrize("matching", ["ordered", "any"])
def test_calibration_scores_as_the_metric_that_it_advises(matching):
    target = [clip("rise_10s")[16000 * k :][:24000] for k in range(6)]
    preds = [sound.roll(2000 * k) for k, sound in enumerate(target)]
    options = {"extractor": "cochlea", "sample_rate": 16000, "matching": matching}
    result = calibrate(preds, target, range(6), folds=2, trials=0, **options)
    expected = audio_bert_score(preds, target, **options).f1
    np.testing.assert_allclose(result.sweep.scores(result.preset), expected, atol=1e-5)
    assert result.kwargs()["matching"] == matching
