"""The model of hearing: closed forms, and what it must and must not hear in real sounds."""

import math
from itertools import pairwise
from pathlib import Path

import failures
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchaudio
from degraded_systems import low_passed, read, with_noise, write
from listening_tests import read_test
from seeded import clip, noise

from earmetrics import AudioBERTScore, Helicality, embed, notes, similarity_timeline
from earmetrics.extractors.cochlea import Cochlea, Hearing
from earmetrics.functional import audio_bert_score

RATE = 44100


def f1(preds, target, rate=RATE):
    return audio_bert_score(preds, target, extractor="cochlea", sample_rate=rate).f1


def tone(hertz, seconds=0.5):
    return torch.sin(2 * math.pi * hertz * torch.arange(int(48000 * seconds), dtype=torch.float64) / 48000).float()


@pytest.mark.parametrize("band", [10, 30, 62])
def test_a_tone_excites_its_own_band_with_a_gammatones_skirts(band):
    erbs = np.linspace(*(21.4 * np.log10(1 + 0.00437 * np.array([50, 19000]))), 64)
    centres = (10 ** (erbs / 21.4) - 1) / 0.00437
    filters = Cochlea(None, torch.device("cpu")).energy_filters.to_dense()[band].numpy()
    assert filters.argmax() * 48000 / 2048 == pytest.approx(centres[band], abs=16)
    # Its equivalent rectangular bandwidth is Glasberg and Moore's.
    assert filters.sum() * 48000 / 2048 / filters.max() == pytest.approx(24.7 * (1 + 0.00437 * centres[band]), rel=0.15)
    assert abs(embed(tone(centres[band]), "cochlea", sample_rate=48000)[0][30, :64].argmax() - band) <= 1


def test_the_score_is_the_documented_formula_on_the_tokens():
    pair = clip("chirp_2s"), clip("tone_3p3s")
    tokens = [x.double() for x in embed(list(pair), "cochlea", sample_rate=16000)]
    importance, means = Cochlea(None, torch.device("cpu")).importance, []
    for own, other in (tokens, tokens[::-1]):
        tops = []
        for row in (F.normalize(own[::7], dim=1) @ F.normalize(other, dim=1).T).numpy():
            curve = np.polyfit([-1, 0, 1], row[k - 1 : k + 2], 2) if 0 < (k := row.argmax()) < len(row) - 1 else None
            tops.append(row[k] if curve is None else min(1, np.polyval(curve, -curve[1] / curve[0] / 2)))
        loudness = (own[::7, :64] / importance + Hearing().centre).mean(1)
        means.append(np.average(tops, weights=(loudness.clamp(min=0) + 1e-6).sqrt()) ** 6)
    scores = audio_bert_score(*pair, extractor="cochlea", sample_rate=16000, matching="any")
    assert torch.cat(scores).tolist() == pytest.approx([*means, 2 / (1 / means[0] + 1 / means[1])], abs=2e-4)


def test_dual_mono_is_mono_in_any_number_of_channels():
    generated, reference = clip("chirp_2s"), clip("chirp_2s") + noise(32000) / 5
    forms = [(a, b) for a in (1, 2, 6) for b in (1, 2)]
    scores = f1([generated.expand(a, -1) for a, _ in forms], [reference.expand(b, -1) for _, b in forms])
    assert scores.tolist() == pytest.approx([scores[0].item()] * 6, abs=1e-4)
    mono, stereo = embed([generated, torch.stack([generated, reference])], "cochlea", sample_rate=RATE)
    assert mono.shape == stereo.shape


def test_channels_past_two_are_heard_in_the_centre():
    left, right, centre = noise(3, 8000)
    folded = torch.stack([left, right]) + centre / math.sqrt(2)
    assert f1([torch.stack([left, right, centre])], [folded]) == pytest.approx(1, abs=1e-5)


def test_each_difference_between_the_ears_is_heard():
    sound, other = (torch.from_numpy(low_passed(x.numpy(), RATE, 4000)) for x in noise(2, RATE))
    scenes = [[sound, sound], [sound, sound / 3], [sound / 3, sound], [sound, -sound], [sound, other]]
    scenes += [[sound, sound.roll(22)], [sound.roll(22), sound]]
    scenes = list(map(torch.stack, scenes))
    scores = f1([a for a in scenes for _ in scenes], scenes * len(scenes)).view(len(scenes), -1)
    assert scores.diagonal().min() > 0.9999
    assert scores.fill_diagonal_(0).max() < 0.95


def test_a_loud_click_leaves_the_level_of_the_rest():
    sound = clip("tone_3p3s") / 100
    clicked = sound.clone()
    clicked[2000:2016] = 1
    plain, other = embed([sound, clicked], "cochlea", sample_rate=16000)
    assert (plain - other)[100:, :64].abs().max() < 0.02  # A shift of 1 dB moves them by 0.04.


@pytest.mark.skipif(not Path(failures.FONT).exists(), reason="needs FluidSynth's sound font")
def test_the_battery_of_failures(data):
    battery = failures.battery(data)
    for kind in ("speech", "singing", "instruments"):
        found = {change: kinds[kind] for change, kinds in battery.items() if kind in kinds}
        for change in ("Halves swapped", "Played twice", "Shuffled", "Cut at half", "Ending in a loop"):
            assert found[change] < min(0.88, found["Noise at 20 dB SNR"])
        for change in ("A gain of -20 dB", "A delay of 5 ms", "A delay of 1 s", "Stored at 96 kHz"):
            assert found[change] >= 0.99
        assert found["A stutter"] < 0.95
        assert found["A dropout of 0.5 s"] < found["Noise at 40 dB SNR"]
    assert max(found["The minor key"], found["One wrong note"]) < found["Noise at 40 dB SNR"]
    assert found["Another tune"] < 0.95 < 0.99 < found["A fifth slower"]
    assert max(*battery["Channels swapped"].values(), *battery["Collapsed to mono"].values()) < 0.95


@pytest.mark.parametrize("seconds", [0.001, 0.05, 3])
def test_identical_clips_score_one_and_silence_is_finite(seconds):
    sound = noise(int(RATE * seconds))
    scores = f1([sound, 1e-12 * sound, 0 * sound, 0 * sound, sound], [sound, sound, 0 * sound, sound, 0 * sound])
    assert scores[:3].tolist() == pytest.approx([1, 1, 1], abs=2e-5)
    assert 0 <= scores[3].item() == pytest.approx(scores[4].item(), abs=1e-5)
    assert scores[3] < 0.9


def test_it_hears_the_top_of_the_band_and_no_constant_offset():
    sound = noise(48000)
    dull = torch.from_numpy(low_passed(sound.numpy(), 48000, 12000))
    assert f1(dull, sound, 48000) < 0.97 < 0.998 < f1(sound + 0.05, sound, 48000)


def test_an_array_needs_its_rate_and_there_are_no_weights(tmp_path):
    with pytest.raises(ValueError, match=r"preds\[0\] has no sample rate.*`sample_rate`"):
        AudioBERTScore("cochlea").update(noise(4000), noise(4000))
    for options in ({"weights": tmp_path}, {"dtype": torch.bfloat16}):
        with pytest.raises(ValueError, match="do not apply to cochlea"):
            AudioBERTScore("cochlea", **options)


def test_it_works_wherever_an_extractor_does():
    generated, reference = clip("rise_10s")[:64000], clip("rise_10s")[:64000]
    generated[32000:33600] += noise(1600)
    timeline = similarity_timeline(generated, reference, extractor="cochlea", sample_rate=16000)
    faulty = (timeline.generated < (1 + timeline.generated.min()) / 2).nonzero() * timeline.step_seconds
    assert (len(timeline.generated), faulty.mean().item()) == (400, pytest.approx(2.05, abs=0.03))
    metric = Helicality("cochlea", sample_rate=16000)
    assert metric(notes.additive(sample_rate=16000)[:, :8000], notes.PITCHES) > 1 / 3


@pytest.fixture(scope="module")
def esc10(data):
    files = sorted((data / "esc10").glob("*/*.ogg"))
    return [torch.from_numpy(read(file)[0]) for file in files], [file.parent.name for file in files]


@pytest.fixture(scope="module")
def mean(esc10):
    """The mean score of the clips after a change to each."""
    return lambda change: f1(list(map(change, esc10[0])), esc10[0]).mean().item()


def noisy(snr_db):
    return lambda x: with_noise(x.numpy(), snr_db)


def test_what_nobody_hears_costs_less_than_a_hundredth(mean):
    resample = torchaudio.functional.resample
    changes = [
        *(lambda x, ms=ms: F.pad(x, (RATE * ms // 1000, 0)) for ms in (1, 5, 13, 1000)),
        lambda x: F.pad(x, (RATE * 15 // 1000, -RATE * 15 // 1000)),
        lambda x: x / 10,
        lambda x: (resample(x, RATE, 96000), 96000),
        lambda x: resample(resample(x, RATE, 48000), 48000, RATE),
    ]
    assert min(map(mean, changes)) > 0.99


def test_the_score_falls_with_each_kind_of_damage(mean, tmp_path):
    def mp3(kilobits):
        return lambda x: read(write(tmp_path / "a.mp3", x.numpy(), RATE, "libmp3lame", 1000 * kilobits))

    for changes in (
        map(noisy, (40, 30, 20, 10, 0)),
        (lambda x, hertz=hertz: low_passed(x.numpy(), RATE, hertz) for hertz in (16000, 12000, 8000, 4000, 2000, 1000)),
        map(mp3, (96, 64, 48, 32)),
    ):
        assert all(milder > worse for milder, worse in pairwise([1, *map(mean, changes)]))


def test_scores_use_their_range(esc10, mean):
    clips, classes = esc10
    alike = [k for k in range(len(clips) - 1) if classes[k] == classes[k + 1]]
    same_class = f1([clips[k] for k in alike], [clips[k + 1] for k in alike]).mean()
    unrelated = f1(clips[13:] + clips[:13], clips).mean()
    assert max(mean(torch.zeros_like), mean(lambda x: noise(len(x))), unrelated) < 0.45 < same_class < 0.8


@pytest.mark.parametrize(
    ("name", "least"), [("codec", 0.68), ("generative", 0.75), ("sisec", 0.74), ("tts", 0.68), ("binaural-codec", 0.62)]
)
def test_agreement_with_listeners_holds(data, name, least):
    test = read_test(data, name)
    scores = audio_bert_score(test.generated, test.references, extractor="cochlea").f1.numpy()
    assert test.agreement(scores) > least
    assert abs(test.agreement(np.random.default_rng(0).permutation(scores))) < 0.35
