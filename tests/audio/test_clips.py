"""Clips in every form, their rates, their channels and their padding."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import soundfile
import torch
import torch.nn.functional as F
import torchaudio
from seeded import INPUTS, clip, frames, noise
from torch.utils.data import default_collate

from earmetrics import AudioBERTScore, Helicality, TokenConcentration, calibrate, similarity_timeline
from earmetrics._audio.resampling import rate_ratio, resample, resample_blocks
from earmetrics.functional import audio_bert_score, bert_score

assert_close = torch.testing.assert_close


@pytest.fixture
def f1(toy_speech):
    return lambda *audio, **options: audio_bert_score(*audio, extractor=toy_speech, **options).f1


@pytest.mark.parametrize(("source", "target"), [(44100, 16000), (8000, 48000), (192000, 16000), (22050, 48000)])
@pytest.mark.parametrize("block", [7, 1000, 20000])
def test_resampling_in_blocks_is_torchaudios_of_the_whole(source, target, block):
    samples = noise(12345)
    blocks = resample_blocks(samples.split(block), rate_ratio(source, target), is_sharp=False)
    assert_close(torch.cat(list(blocks)), torchaudio.transforms.Resample(source, target)(samples), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("source", "target"), [(44100, 16000), (8000, 48000), (22050, 48000), (48000, 44100)])
@pytest.mark.parametrize("block", [1000, 90000])
def test_the_filter_keeps_a_tone_and_makes_no_other(source, target, block):
    def tone(hertz, rate):
        return torch.sin(2 * torch.pi * hertz * torch.arange(rate, dtype=torch.float64) / rate).float()

    band = min(source, target) / 2
    sound = tone(0.86 * band, source) + (tone(1.05 * band, source) if source > target else 0)
    found = torch.cat(list(resample_blocks(sound.split(block), rate_ratio(source, target))))
    assert_close(found[500:-500], tone(0.86 * band, target)[500:-500], atol=3e-4, rtol=0)


@pytest.mark.parametrize(("low", "high"), [(8000, 16000), (16000, 48000), (22050, 44100), (32000, 96000)])
def test_the_storage_rate_does_not_change_the_score(low, high):
    import soxr

    sound = noise(low).numpy()
    stored = soxr.resample(soxr.resample(sound, low, high), high, low)
    assert audio_bert_score((stored, low), (soxr.resample(stored, low, high), high), extractor="cochlea").f1 > 0.995
    assert audio_bert_score(INPUTS / "stored-16k.flac", INPUTS / "stored-48k.flac", extractor="cochlea").f1 > 0.999


def decoder(samples, rate):
    """What `datasets` gives: torchcodec's decoder."""
    return SimpleNamespace(get_all_samples=lambda: SimpleNamespace(data=samples[None], sample_rate=rate))


@pytest.mark.parametrize(
    "rated",
    [
        lambda samples, rate: (samples, rate),
        lambda samples, rate: (samples.expand(2, -1).numpy(), np.int64(rate)),
        lambda samples, rate: {"array": samples.double().numpy(), "sampling_rate": rate, "path": None},
        lambda samples, rate: {"array": samples.tolist(), "sampling_rate": float(rate)},
        decoder,
    ],
)
def test_a_perfect_copy_at_another_rate_scores_one(f1, rated):
    reference = noise(22050)
    copy = resample(reference, 44100, 16000)
    one = torch.ones(1)
    assert_close(f1(rated(copy, 16000), rated(reference, 44100)), one)
    assert_close(f1([rated(copy, 16000), copy], [rated(reference, 44100)] * 2), one.repeat(2))
    assert_close(f1(copy, rated(reference, 44100), sample_rate=16000), one)
    assert_close(f1(rated(copy, 16000), reference, sample_rate=44100), one)


def test_a_pair_of_rates(f1):
    reference = noise(2, 22050)
    copy = resample(reference, 44100, 16000)
    assert_close(f1(copy, reference, sample_rate=(16000, 44100)), torch.ones(2))
    # A callable without a rate of its own gets that of the references.
    assert AudioBERTScore(frames, sample_rate=[44100, 16000])(reference, copy) == pytest.approx(1)
    for wrong in ((16000,), (16000, None), (16000, 44.1)):
        with pytest.raises(ValueError, match="`sample_rate` must"):
            AudioBERTScore(sample_rate=wrong)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_dataloaders_batch_of_rated_clips(f1, count):
    preds, target = noise(count, 8000), noise(count, 4000, seed=1)
    expected = f1(preds, target, sample_rate=(22050, 16000))
    assert_close(f1(default_collate([(x, 22050) for x in preds]), target), expected)
    assert_close(f1(default_collate([{"array": x, "sampling_rate": 22050} for x in preds]), target), expected)


def test_arrays_of_paths(f1):
    paths = [str(INPUTS / name) for name in ("source.wav", "gsm.wav")]
    for form in (np.array(paths), np.array(paths, dtype=object), pandas.Series(paths, index=[7, 3])):
        assert_close(f1(form, paths[::-1]), f1(paths, paths[::-1]))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (noise(48000, 2), "48000 rows of 2 samples, but time comes last"),
        (noise(48000, 1).numpy(), "time comes last"),
        (noise(1, 48000, 2), "time comes last"),
        ((noise(48000, 2), 16000), "time comes last"),
        ((noise(5, 4000), 16000), "may be channels or clips"),
        ((noise(4000), 16), r"sample rate of preds\[0\]` must be an integer from 1000"),
        ({"path": "a.wav", "bytes": None}, "must have the keys 'array' and 'sampling_rate'"),
    ],
)
def test_misshapen_audio_is_refused_at_once(bad, message, embedded):
    with pytest.raises(ValueError, match=message):
        AudioBERTScore(frames, sample_rate=16000).update(bad, bad)
    assert not embedded


def test_every_metric_refuses_floats_on_the_int16_scale(toy_speech, tmp_path):
    loud = 32768 * noise(4000)
    soundfile.write(tmp_path / "loud.wav", loud.numpy(), 16000, "FLOAT")
    for metric in (Helicality(toy_speech), TokenConcentration(tokenizer="kmeans", sample_rate=16000)):
        for form in (loud, tmp_path / "loud.wav"):
            with pytest.raises(ValueError, match="int16 scale"):
                metric.update([form], [60])


def test_a_trainers_padding_is_fine_with_lengths(f1):
    preds, target = noise(2, 4000), noise(2, 4000, seed=1)
    assert_close(f1(F.pad(preds, (0, 900), value=-100), target, preds_lengths=[4000, 4000]), f1(preds, target))


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (0, 1, -1), (1, -1, 1, -1)])
def test_channels_that_cancel_are_scored_on_one(f1, gains):
    first, second, gains = clip("chirp_2s"), clip("tone_3p3s"), torch.tensor(gains)[:, None]
    assert_close(f1([gains * first], [gains * second]), f1(first, second))


def test_unrelated_channels_are_still_averaged(f1):
    channels = noise(64, 4000)
    assert_close(f1([channels], channels.mean(0)), torch.ones(1))


@pytest.mark.parametrize("name", ["toy_speech", "toy_ast", None])
@pytest.mark.parametrize("rate", [16000, 44100])
def test_more_padding_changes_nothing(request, name, rate):
    options = {"extractor": request.getfixturevalue(name) if name else frames, "sample_rate": rate}
    pair = noise(2, rate // 2)
    expected = audio_bert_score(*pair, **options).f1
    for zeros in ((1, 1), (rate, 0), (9 * rate, 9 * rate)):
        padded = [F.pad(x, (0, count)) for x, count in zip(pair, zeros, strict=True)]
        assert_close(audio_bert_score(*padded, **options).f1, expected, atol=1e-5, rtol=0)
    for published in ({"score_padding": True}, {"arithmetic": "reference"}):
        assert (audio_bert_score(*padded, **options, **published).f1 - expected).abs() > 1e-3


def test_silence_where_the_other_clip_sounds_is_scored():
    reference = noise(1600)
    generated = F.pad(reference[:800], (0, 800))
    expected = bert_score(frames(generated[None]), frames(reference[None]), lam=1)
    assert expected.precision == pytest.approx(0.5)
    assert_close(audio_bert_score(*(F.pad(x, (0, 999)) for x in (generated, reference)), extractor=frames), expected)


def test_the_timeline_and_calibration_leave_padding_out_too(toy_speech):
    preds, target = noise(10, 3200), noise(5, 3200, seed=1).repeat(2, 1)
    padded = F.pad(preds, (0, 5000)), [F.pad(x, (0, 100 * k)) for k, x in enumerate(target)]
    assert len(similarity_timeline(padded[0][1], padded[1][1], extractor=toy_speech).generated) == 9
    plain, other = (calibrate(*x, range(10), extractor=toy_speech, trials=0) for x in ((preds, target), padded))
    assert other.cross_validated.pearson == pytest.approx(plain.cross_validated.pearson, abs=1e-4)


def test_ast_scores_its_own_padding_only_as_the_published_metric(toy_ast):
    def f1(**options):
        return audio_bert_score(clip("chirp_2s")[:8000], noise(8000), extractor=toy_ast, lam=1, **options).f1.item()

    assert f1() == pytest.approx(f1(score_padding=False, arithmetic="reference"))
    assert f1(arithmetic="reference") == pytest.approx(f1(score_padding=True))
    assert f1(score_padding=True) > 0.95 > f1()


def test_a_broken_torchaudio_is_named_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It downloaded."))
    with pytest.raises(ImportError, match=r"torchaudio does not load beside torch .*pip install"):
        AudioBERTScore("some/model").update(noise(4000), noise(4000))
