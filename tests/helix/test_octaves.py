import math
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helix_peers import octave_dips, synthetic
from seeded import noise
from torchaudio.transforms import MelSpectrogram

from earmetrics import Helicality, notes
from earmetrics.checks import NotEnoughDataError
from earmetrics.functional import octave_equivalence

PITCH = torch.arange(48, 84)
WHITE_KEYS = PITCH[torch.isin(PITCH % 12, torch.tensor([0, 2, 4, 5, 7, 9, 11]))]
CHROMA = torch.eye(12)[PITCH % 12]
REAL_FEATURES = Path(os.environ.get("EARMETRICS_DATA", "absent"), "pitch-features.npz")


def planted(turns, rise, pitches=PITCH):
    """A unit circle that rises by `rise` in an octave."""
    angle = pitches.double() * turns * math.pi / 6
    return torch.stack([angle.cos(), angle.sin(), rise * pitches.double() / 12], 1)


def summary_of(features, pitches=PITCH, extractor=None):
    metric = Helicality(extractor)
    metric.update(features, pitches)
    return metric.summary()


def tones(*shifts, harmonics=1):
    options = {"sample_rate": 16000, "harmonics": harmonics, "duration": 0.5}
    return sum(notes.additive((PITCH + shift).tolist(), **options) for shift in shifts) / len(shifts)


def spectrogram_of(clips):
    return summary_of(clips, extractor=notes.Spectrogram(sample_rate=16000))


@pytest.mark.parametrize("pitches", [PITCH, WHITE_KEYS])
@pytest.mark.parametrize("rise", [0, 0.5, 2])
def test_a_helix_has_its_closed_form(rise, pitches):
    expected = 1 - rise**2 / (2 - 2 * math.cos(math.pi / 6) + rise**2 * 145 / 144)
    found = octave_equivalence(planted(1, rise, pitches), pitches=pitches)
    assert (found.strength, found.p_value) == pytest.approx((expected, 0.005), abs=1e-6)


def test_layers_match_numpy_and_the_metric_logs_the_strongest():
    features = np.stack([synthetic(kind, 0, 64) for kind in ("noise", "walk", "helix")], 1)
    features = torch.cat([torch.from_numpy(features), torch.full((36, 1, 64), 0.3)], 1)
    found, expected = octave_equivalence(features), octave_dips(features[:, :3].numpy())
    assert found.strength[:3].tolist() == pytest.approx(expected, abs=1e-6)
    assert found.p_value.isnan().tolist() == found.strength.isnan().tolist() == [False, False, False, True]
    metric = Helicality(score="octave")
    for part in (slice(20, 36), slice(0, 36), slice(0, 5)):
        metric.update(features[part], PITCH[part])
    assert metric.compute() == pytest.approx(expected.max(), abs=1e-6)


def test_the_state_is_a_copy_and_serves_either_score():
    features, saved, loaded = CHROMA.double(), Helicality(), Helicality(score="octave")
    saved.update(features, PITCH)
    features.zero_()
    for metric in (saved, loaded):
        metric.persistent(True)
    loaded.load_state_dict(saved.state_dict())
    assert loaded.compute() == 1


def test_too_few_pitches_are_named():
    with pytest.raises(ValueError, match="`score` must be one of"):
        Helicality(score="octaves")
    with pytest.raises(ValueError, match="there are 12 over 11 semitones"):
        Helicality(score="octave", pitches=range(60, 72))
    metric = Helicality(score="octave")
    metric.update(CHROMA[:20], PITCH[:20])
    with pytest.warns(UserWarning, match="there are 20 over 19 semitones"):
        assert metric.compute().isnan()
    apart = torch.cat([PITCH[:8], PITCH[-8:]])
    with pytest.raises(NotEnoughDataError, match="11 semitones apart"):
        octave_equivalence(noise(16, 8), pitches=apart)
    summary = summary_of(noise(16, 8), apart)
    assert (summary.structure, summary.p_value.isfinite().item()) == (None, True)
    with pytest.raises(NotEnoughDataError, match="11 semitones apart"):
        summary.compare(summary)


@pytest.mark.parametrize("pitches", [PITCH, PITCH[:25], WHITE_KEYS, PITCH[PITCH % 5 > 0]])
@pytest.mark.parametrize("level", [0, 0.5])
def test_planted_shapes(pitches, level):
    shapes = {(1, 1): "helix", (1, 6): "helix", (1, 0): "circle", (0, 1): "none"}
    shapes |= dict.fromkeys([(2, 1), (2, 0), (3, 1), (1.5, 1)], "other period")
    features = torch.stack([planted(*shape, pitches) for shape in shapes], 1) @ noise(3, 32, seed=1).double()
    assert summary_of(features + level * noise(*features.shape), pitches).structure == tuple(shapes.values())


def test_a_shallow_rise_counts_if_it_is_steady():
    features = torch.stack([planted(1, 0.2), planted(1, 0.02)], 1)
    assert summary_of(features).structure == ("helix", "circle")


@pytest.mark.parametrize("period", [11, 13])
def test_the_flank_of_another_period_is_no_octave(period):
    summary = summary_of(planted(12 / period, 0))
    assert summary.octave.strength > 0.4
    assert summary.octave.p_value > 0.5
    assert summary.structure == ("other period",)


def test_rates_with_no_common_factor_make_an_octave():
    thirds = planted(3, 0) @ noise(3, 16).double()
    features = torch.stack([thirds + planted(turns, 0) @ noise(3, 16, seed=1).double() / 2 for turns in (4, 6)], 1)
    assert summary_of(features).structure == ("circle", "other period")


def test_one_circle_is_found_among_many_layers():
    features = noise(36, 40, 32).double().cumsum(0)
    features[:, 7] = noise(36, 32) + planted(1, 0) @ noise(3, 32, seed=1).double()
    summary = summary_of(features)
    assert summary.structure == ("none",) * 7 + ("circle",) + ("none",) * 32
    assert "in layer 8: the shape is a circle" in summary.verdict


@pytest.mark.parametrize(
    ("shifts", "structure"),
    [((0,), "none"), ((-12, 0, 12, 24), "helix"), (range(-12, 25, 6), "other period")],
    ids=["pure tones", "stacked octaves", "stacked tritones"],
)
def test_spectrograms_of_tones(shifts, structure):
    assert spectrogram_of(tones(*shifts)).structure[1] == structure


@pytest.mark.skipif(not REAL_FEATURES.exists(), reason="needs pitch-features.npz in EARMETRICS_DATA")
@pytest.mark.parametrize(
    ("name", "strength", "structures"),
    [
        ("chroma_piano", 0.99, {"circle"}),
        ("pesto_piano", 0.59, {"circle", "helix"}),
        ("untrained_pesto_piano", 0.42, {"circle", "helix"}),
        ("log_cqt_piano", 0.10, {"helix"}),
        ("log_mel_pure_tones", 0.0, {"none"}),
    ],
)
def test_known_answers(name, strength, structures):
    with np.load(REAL_FEATURES) as arrays:
        summary = summary_of(arrays[name])
    assert summary.octave.strength.item() == pytest.approx(strength, abs=0.005)
    assert summary.structure[0] in structures


def test_chroma_gains_over_its_input_and_a_random_projection_does_not():
    librosa = pytest.importorskip("librosa")
    clips = tones(0, harmonics=8)
    control = spectrogram_of(clips)
    chroma = torch.from_numpy(librosa.feature.chroma_stft(y=clips.numpy(), sr=16000, tuning=0).mean(-1))
    spectra = notes.Spectrogram(sample_rate=16000)(clips)["magnitude"].mean(1)
    layers = torch.stack([spectra @ noise(128, 240), chroma.repeat(1, 20)], 1)
    model = summary_of(layers)
    gain = model.compare(control)
    assert "none" not in model.structure
    assert gain.layers == (2,)
    assert gain.gain.tolist() == pytest.approx(octave_dips(layers.numpy()) - control.octave.strength.max().item(), 1e-3)
    assert gain.verdict.startswith("There is more octave structure in layer 2 than in the control")
    assert control.compare(control).verdict.startswith("No layer is shown to have more")
    for other in (summary_of(chroma[1:], PITCH[1:]), Helicality()):
        with pytest.raises(ValueError, match="of the same pitches"):
            model.compare(other)


def test_a_finer_spectrogram_is_no_gain():
    clips = tones(0, harmonics=8)
    control = spectrogram_of(clips)
    finer = MelSpectrogram(16000, 2048, n_mels=150)(clips).sqrt().mean(-1)
    gain = summary_of(finer).compare(control)
    assert gain.gain > 0.005
    assert gain.layers == ()


def test_training_for_pitch_class_raises_the_curve_and_shuffled_labels_do_not():
    train = runpy.run_path(str(Path(__file__).parents[2] / "examples/pitch_class.py"))["train"]
    with torch.random.fork_rng(devices=[]):
        (curve, twin, trained), (flat, _, shuffled) = train(7), train(7, is_shuffled=True)
    assert curve[0] < 0.05 < 0.15 < curve[-1]
    assert max(flat) < 0.08
    assert twin.structure == shuffled.structure == ("none", "none")
    assert "1.4" in trained.compare(twin).layers


def test_the_plot_shows_distance_against_interval():
    _, ax = summary_of(CHROMA).plot_intervals(label="Chroma")
    summary_of(planted(1, 1, WHITE_KEYS), WHITE_KEYS).plot_intervals(ax, layer=1)
    intervals, distances = ax.lines[0].get_xydata().T
    assert distances / distances[0] == pytest.approx(1.0 * (intervals % 12 > 0), abs=1e-9)
    assert [(text.get_text(), text.get_position()[0]) for text in ax.texts[:2]] == [("fifth", 7), ("octave", 12)]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "Chroma: strength 1.00",
        "Layer 1: strength 0.22",
    ]
