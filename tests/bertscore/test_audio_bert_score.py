import math
import warnings

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from seeded import clip, frames, noise
from torch import nn
from torchmetrics import MetricCollection

from earmetrics import AudioBERTScore, Probe, similarity_timeline
from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import AudioFormat, read_clips
from earmetrics._audio.resampling import resample
from earmetrics.extractors.embedding import Embedded, TokenCache
from earmetrics.functional import audio_bert_score, bert_score


@pytest.fixture
def f1(toy_speech):
    return lambda *audio, **options: audio_bert_score(*audio, extractor=toy_speech, **options).f1


def test_the_metric_is_the_mean_of_the_pairs():
    preds, target = noise(5, 320, seed=1), noise(5, 480, seed=2)
    expected = bert_score(frames(preds), frames(target), p=3, lam=0.5)
    for name in ("precision", "recall", "f1"):
        metric = AudioBERTScore(frames, p=3, lam=0.5, score=name)
        metric.update(preds[:2], target[:2])
        metric.update(preds[2:], target[2:])
        assert metric.compute() == pytest.approx(getattr(expected, name).mean().item(), abs=1e-6)
    torch.testing.assert_close(metric.summary().scores.recall, expected.recall)


def test_intervals_match_scipy():
    from scipy.stats import bootstrap

    metric = AudioBERTScore(frames)
    metric.update(noise(200, 64, seed=1), noise(200, 64, seed=2))
    summary = metric.summary()
    low, high = bootstrap([summary.scores.f1.double().numpy()], np.mean, method="percentile").confidence_interval
    assert summary.f1[1:] == pytest.approx((low, high), abs=0.1 * (high - low))


def test_intervals_resample_references_with_all_their_pairs():
    pair, once, five_times = (
        (noise(30, 640, seed=1), noise(30, 640, seed=2)),
        AudioBERTScore(frames),
        AudioBERTScore(frames),
    )
    once.update(*pair)
    for zeros in range(5):
        five_times.update(pair[0], torch.nn.functional.pad(pair[1], (0, zeros)))
    assert five_times.summary().f1 == pytest.approx(once.summary().f1)


def test_a_power_that_does_nothing_is_pointed_out(toy_speech):
    pair = noise(2, 2000)
    with pytest.warns(UserWarning, match="does nothing while `lam` is 1"):
        audio_bert_score(*pair, extractor=toy_speech, p=106)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        audio_bert_score(*pair, extractor=toy_speech, p=5, lam=0)


def test_every_form_of_input_gives_one_result(f1, tmp_path):
    pcm = (noise(2, 2, 4000, seed=1) * 32768).short()
    stereo, target = pcm / 32768, noise(2, 3000, seed=2)
    mono = stereo.mean(1)
    paths = [tmp_path / "0.wav", str(tmp_path / "1.flac")]
    for path, samples in zip(paths, pcm, strict=True):
        soundfile.write(path, samples.T.numpy(), 16000)
    expected = f1(mono, target)
    for form in (stereo, pcm, list(mono), tuple(stereo), mono.double().numpy(), paths, [paths[0], mono[1]]):
        torch.testing.assert_close(f1(form, target), expected)
    torch.testing.assert_close(f1(mono[0], target[0]), expected[:1])
    padded = torch.cat([mono, torch.full((2, 99), math.nan)], 1)
    torch.testing.assert_close(f1(padded, target, preds_lengths=[4000, 4000]), expected)
    assert f1([], []).shape == (0,)


@pytest.mark.parametrize("name", ["toy_speech", "toy_ast"])
def test_a_score_does_not_depend_on_its_batch(request, name):
    options = {"extractor": request.getfixturevalue(name), "cache_mb": 0}
    preds = [noise(length, seed=length) * length / 5000 for length in (400, 9000, 9000, 170000, 3000)]
    target = [noise(length, seed=1) for length in (20000, 500, 9000, 9000, 20000)]
    alone = torch.cat([audio_bert_score(a, b, **options).f1 for a, b in zip(preds, target, strict=True)])
    torch.testing.assert_close(audio_bert_score(preds, target, **options).f1, alone, atol=1e-5, rtol=0)


def test_a_callable_cannot_mix_clips_or_change_them():
    def centred(waveforms):
        return frames(waveforms.sub_(waveforms.mean()))

    preds, target = noise(2, 160) + torch.tensor([[0.0], [5.0]]), noise(2, 160, seed=1)
    original = preds.clone()
    together = audio_bert_score(preds, target, extractor=centred).f1
    assert together[0] == audio_bert_score(preds[0], target[0], extractor=centred).f1
    assert torch.equal(preds, original)


def test_the_reference_arithmetic_resamples_as_the_authors_do(f1):
    preds, target = noise(22050, seed=1), noise(22050, seed=2)
    resampled = (torchaudio.functional.resample(x, 44100, 16000) for x in (preds, target))
    expected = f1(*resampled, arithmetic="reference")
    torch.testing.assert_close(
        f1(preds, target, sample_rate=44100, arithmetic="reference"), expected, atol=1e-5, rtol=0
    )
    assert (f1(preds, target, sample_rate=44100) - expected).abs() > 1e-4


def test_an_odd_rate_keeps_its_pitch():
    tone = resample(torch.sin(2 * math.pi * 1000 * torch.arange(44101) / 44101), 44101, 16000)
    assert torch.fft.rfft(tone, 16000).abs().argmax() == 1000


@pytest.mark.parametrize("name", ["toy_speech", "toy_ast", None])
def test_silence_is_finite(request, name):
    extractor = request.getfixturevalue(name) if name else frames
    scores = audio_bert_score(torch.zeros(2, 4000), [torch.zeros(4000), noise(4000)], extractor=extractor)
    assert torch.stack(scores).isfinite().all()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (torch.full((4000,), math.nan), r"preds\[1\] has NaN or infinite"),
        (torch.full((4000,), math.inf), r"preds\[1\] has NaN or infinite"),
        (torch.zeros(0), r"preds\[1\] is empty"),
        (torch.zeros(399), r"preds\[1\] is too short: 399"),
        (torch.zeros(4000, dtype=torch.int32), r"preds\[1\] is torch.int32"),
        (torch.zeros(4000, 2), r"preds\[1\] has 4000 rows of 2 samples, but time comes last"),
        (torch.zeros(1, 1, 4000), r"preds\[1\] must be"),
        (torch.zeros(1).expand(16000 * 3601), r"preds\[1\] lasts 3601 s"),
        (noise(4000) * 32768, r"preds\[1\] has samples of size .* int16 scale"),
        (torch.cat([noise(4000), torch.full((9,), -100.0)]), r"preds\[1\] has samples of size 100,.* -100"),
        (__file__, r"test_audio_bert_score.py is not readable"),
    ],
)
def test_bad_clips_are_named(toy_ast, bad, message):
    with pytest.raises(ValueError, match=message):
        AudioBERTScore(toy_ast).update([noise(4000), bad], noise(2, 4000))


def test_bad_batches_are_named(f1):
    with pytest.raises(ValueError, match="`preds` has 2 clips but `target` has 3"):
        f1(noise(2, 4000), noise(3, 4000))
    with pytest.raises(ValueError, match=r"target\[1\] has 4000 samples, but its length is given as 4001"):
        f1(noise(2, 4000), noise(2, 4000), target_lengths=[4000, 4001])
    with pytest.raises(ValueError, match=r"`layer` must be from 1 to 3"):
        f1(noise(4000), noise(4000), layer=4)
    with pytest.raises(ValueError, match=r"\(1, tokens, dim\), but returned \(1, 4000\)"):
        audio_bert_score(noise(4000), noise(4000), extractor=lambda x: x)
    with pytest.raises(ValueError, match="pass `sample_rate`"):
        audio_bert_score("a.wav", "b.wav", extractor=frames)


@pytest.mark.parametrize(
    "options",
    [
        {"layer": 14},
        {"layer": 0},
        {"layer": "global"},
        {"layer": 1.0},
        {"extractor": "asst"},
        {"extractor": "atst-frame", "layer": 13},
        {"p": 0},
        {"score": "F1"},
        {"dtype": torch.float64},
        {"sample_rate": 44.1},
        {"arithmetic": "fast"},
        {"cache_mb": -1},
    ],
)
def test_bad_options_raise_at_construction(options):
    with pytest.raises(ValueError, match=f"`{list(options)[-1]}` must"):
        AudioBERTScore(**options)


def test_references_are_embedded_once(toy_speech, embedded):
    metric, references = AudioBERTScore(toy_speech), noise(2, 5000)
    for epoch in range(2):
        metric.reset()
        metric.update(noise(4, 4000, seed=epoch), references.repeat(2, 1))
    assert (embedded.count(5000), embedded.count(4000)) == (2, 8)
    references[0, 2500] += 0.5
    preds = noise(2, 4000, seed=7)
    assert metric(preds, references) == pytest.approx(AudioBERTScore(toy_speech, cache_mb=0)(preds, references).item())
    assert embedded.count(5000) == 2 + 1 + 2


def test_a_long_reference_is_embedded_once_without_the_cache(toy_speech, embedded, monkeypatch):
    monkeypatch.setattr("earmetrics._audio.clips.budget", lambda _: 1000)
    AudioBERTScore(toy_speech, cache_mb=0).update(noise(3, 4000), noise(1, 5000).expand(3, -1))
    assert embedded.count(5000) == 1


def test_the_cache_keeps_to_its_cap():
    cache = TokenCache(1000)
    for key in range(3):
        cache.put(key, Embedded(torch.zeros(100, 1), torch.ones(100)), is_reference=True)
        cache.get(0)
    cache.put("too large", Embedded(torch.zeros(251, 1), torch.ones(251)), is_reference=True)
    assert (cache.references.currsize, sorted(cache.references)) == (800, [0, 2])


def test_cached_tokens_hold_none_of_their_batch():
    metric = AudioBERTScore("cochlea", sample_rate=16000, cache_mb=7)
    metric.update(noise(3, 4000), noise(3, 4000, seed=1))
    held = metric.scorer.embedder._cache(metric.device).references.values()
    assert [own.values.untyped_storage().nbytes() for own in held] == [own.values.nbytes for own in held] != []


def digests(clips):
    named = zip(split_batch(clips, "clips", rate=16000))
    return [clip.digest for part in read_clips(named, AudioFormat(48000), torch.device("cpu")) for clip in part]


def test_digests_tell_near_copies_apart():
    base = noise(9000)
    nudged = base.clone()
    nudged[8191] = torch.nextafter(nudged[8191], torch.tensor(1.0))
    swapped = torch.cat([base[4096:8192], base[:4096], base[8192:]])
    clips = [base, -base, nudged, swapped, base.flip(0), (base, 8000), torch.cat([torch.zeros(1024), base])]
    assert len(set(digests(clips))) == len(clips)


@pytest.mark.parametrize("length", [9000, 1_200_000])
def test_a_digest_is_the_same_in_any_form_and_with_any_padding(tmp_path, monkeypatch, length):
    pcm = (noise(2, length) * 32768).short()
    soundfile.write(tmp_path / "a.wav", pcm.T.numpy(), 16000)
    masked = torch.cat([pcm / 32768, 0 * noise(2, 5000)], 1)  # A mask leaves negative zeros.
    found = digests([pcm, masked, masked.double().numpy(), tmp_path / "a.wav"])
    monkeypatch.setattr("earmetrics._audio.clips._MOST_HELD", 1000)
    assert len({*found, *digests(tmp_path / "a.wav")}) == 1


@pytest.mark.parametrize("call", ["update", "forward"])
def test_precision_recall_and_f1_cost_one_pass(toy_speech, embedded, call):
    metrics = MetricCollection({name: AudioBERTScore(toy_speech, score=name) for name in ("precision", "recall", "f1")})
    for seed in range(2):
        getattr(metrics, call)(noise(20, 1000, seed=seed + len(call)), noise(20, 1200, seed=seed))
    assert len(embedded) == 80
    summary = metrics["f1"].summary()
    assert metrics.compute() == pytest.approx({name: getattr(summary, name).value for name in metrics})


def test_a_live_model_is_read_afresh_and_left_alone():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 6, 8, 8), nn.BatchNorm1d(6), nn.Dropout(), nn.ReLU(True)
    )
    model[0].eval()
    metric = AudioBERTScore(Probe(model, ["1", "3"], feature_axis=1), layer="3")
    preds, target, state = noise(1, 800), noise(1, 800, seed=1), torch.get_rng_state()
    first = metric(preds, target)
    assert [module.training for module in model] == [False, True, True, True, True]
    assert model[2].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), state)
    assert first == pytest.approx(bert_score(*(model.eval()[:4](x).mT for x in (preds, target)), lam=1).f1.item())
    model[1].weight.data *= 9
    assert metric(preds, target) != first


def test_the_timeline_finds_a_fault():
    reference = clip("rise_10s")[:64000]
    generated = reference.clone()
    generated[32000:40000] = noise(8000)
    timeline = similarity_timeline(generated, reference, extractor="openai/whisper-tiny", layer=1)
    assert 2 <= timeline.generated.argmin() * timeline.step_seconds <= 2.5
    assert timeline.plot()[1].lines[0].get_xdata()[-1] == pytest.approx(3.98)


@pytest.mark.parametrize(
    ("extractor", "expected"),
    [
        ("openai/whisper-tiny", [0.906137, 0.919577, 0.914971, 0.777265]),
        ("facebook/wav2vec2-base-960h", [0.511456, 0.792979, 0.716562, 0.421234]),
    ],
)
def test_a_ragged_batch_gives_the_pinned_scores(extractor, expected):
    """They come from an implementation that took one clip at a time, through torchaudio's convolution."""
    a, b = clip("chirp_2s"), clip("tone_3p3s")
    preds = [a[:9000], (b, 44100), torch.stack([a, b[:32000]]), (torch.stack([a, -a])[:, :9000], 8000)]
    target = [a[2000:30000], (b + noise(len(b)) / 9, 48000), a, torch.cat([b[:6000], torch.zeros(30000)])]
    assert audio_bert_score(preds, target, extractor=extractor).f1.tolist() == pytest.approx(expected, abs=1e-5)
