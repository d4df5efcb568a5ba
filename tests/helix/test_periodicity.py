import math
import zlib

import numpy as np
import pytest
import torch
from helicality_controls import NEGATIVE, OFF_THE_OCTAVE, POSITIVE, some_pitches
from helix_peers import fourier_strengths, synthetic
from seeded import noise
from torchaudio.transforms import MelSpectrogram

from earmetrics import notes
from earmetrics.checks import NotEnoughDataError
from earmetrics.functional import helicality, helicality_p_value, octave_equivalence, pitch_periodicity
from earmetrics.helix.null import SmoothProcess, smooth_like

PITCH = torch.arange(48, 84)
WHITE_KEYS = [pitch for pitch in range(48, 84) if pitch % 12 in (0, 2, 4, 5, 7, 9, 11)]


def circle(turns, pitches=PITCH):
    angle = torch.as_tensor(pitches).double() * turns * math.pi / 6
    return torch.stack([angle.cos(), angle.sin()], 1)


def shares_found(controls, draws):
    """By the test of any period, and by that of the octave."""
    found = []
    for name, control in controls.items():
        for draw in range(draws):
            generator = np.random.default_rng([1, zlib.crc32(name.encode()), draw])
            pitches = some_pitches(generator)
            features = torch.from_numpy(control(generator, pitches))
            options = {"pitches": pitches, "surrogates": 99}
            found.append([helicality_p_value(features, **options), octave_equivalence(features, **options).p_value])
    return (np.array(found) < 0.05).mean(0)


@pytest.mark.parametrize("kind", ["noise", "walk", "helix"])
def test_strengths_match_a_fourier_transform(kind):
    features = synthetic(kind, 0, dim=20, pitches=37)
    assert pitch_periodicity(features).strength.tolist() == pytest.approx(fourier_strengths(features), rel=1e-5)


@pytest.mark.parametrize("pitches", [range(48, 84), range(60, 84), range(21, 109), WHITE_KEYS])
@pytest.mark.parametrize("turns", range(1, 7))
def test_a_circle_is_found_at_its_own_rate(turns, pitches):
    features = 2 * circle(turns, pitches) @ noise(2, 64, seed=2).double() + noise(len(pitches), 64, seed=1)
    found = pitch_periodicity(features, pitches=pitches)
    assert found.p_value[turns - 1] < 0.05
    # A regular pattern of gaps has echoes at other rates.
    if pitches is not WHITE_KEYS:
        assert (found.strength.argmax(), (found.p_value < 0.05).sum()) == (turns - 1, 1)


def test_chroma_has_every_rate_in_any_basis():
    chroma = torch.eye(12).double()[PITCH % 12]
    rotated = 1e-4 * chroma @ torch.linalg.qr(noise(40, 12).double())[0].T + 3e-4
    plain, both = pitch_periodicity(chroma), pitch_periodicity(torch.stack([noise(36, 40).double(), rotated], 1))
    assert (plain.p_value < 0.05).all()
    torch.testing.assert_close(both.strength[1], plain.strength)
    assert torch.equal(both.p_value[1], plain.p_value)


def test_smooth_features_that_score_well_are_not_periodic():
    tones = notes.additive(sample_rate=16000, harmonics=1, duration=0.5)
    mel = MelSpectrogram(16000, 1024, n_mels=64)(tones).add(1e-3).log().mean(-1)
    tuning_curves = torch.exp(-(((PITCH[:, None] - torch.arange(40, 92)) / 4) ** 2) / 2)
    boxes = ((PITCH[:, None] - torch.arange(20, 110)).abs() <= 9).float()  # Their spectrum peaks near one turn.
    assert helicality(mel) > 1.2 > helicality(tuning_curves) > 0.9
    assert pitch_periodicity(boxes).strength.max() > 1.5
    assert all(helicality_p_value(features) > 0.2 for features in (mel, tuning_curves, boxes))


def test_negative_and_positive_controls():
    pytest.importorskip("librosa")
    assert shares_found(NEGATIVE, draws=6).max() < 0.05
    assert shares_found(POSITIVE, draws=3).min() >= 0.95
    assert shares_found(OFF_THE_OCTAVE, draws=10) == pytest.approx([1, 0], abs=0.1)


def test_a_period_off_the_octave_counts_only_within_the_bounds():
    features = circle(3.5) @ noise(2, 64).double() + noise(36, 64, seed=1)
    assert helicality_p_value(features, bounds="fifths") < 0.05 < helicality_p_value(features)
    assert helicality_p_value(features, bounds={"omega": (0.01, 0.02)}) > 0.05
    assert (pitch_periodicity(features).p_value > 0.05).all()


@pytest.mark.parametrize("dimensions", [2, 50])
def test_surrogates_have_wisharts_mean_and_variance(dimensions):
    process = SmoothProcess(noise(6, 5).double().numpy(), dimensions)
    grams = np.concatenate(list(process.grams(40_000, np.random.default_rng(0))))
    covariance = process.root @ process.root.T
    variance = (covariance**2 + np.outer(covariance.diagonal(), covariance.diagonal())) / dimensions
    assert np.abs((grams.mean(0) - covariance) / np.sqrt(variance)).max() < 0.03
    assert grams.var(0) == pytest.approx(variance, rel=0.1)


def test_a_walks_smoothness_and_dimensions_are_recovered():
    walk = synthetic("walk", 0, dim=200)
    centred = walk - walk.mean(0)
    process = smooth_like(centred @ centred.T, np.arange(36))
    distances = np.square(process.root - process.root[0]).sum(1)
    assert distances[1:13] == pytest.approx(200 * np.arange(1, 13), rel=0.15)
    assert process.dimensions == pytest.approx(200, rel=0.25)


def test_layers_with_nothing_to_repeat():
    ramp = PITCH[:, None] * noise(1, 8)
    found = pitch_periodicity(torch.stack([torch.full_like(ramp, 0.3), ramp], 1))
    assert found.strength.isnan().tolist() == found.p_value.isnan().tolist() == [[True] * 6, [False] * 6]
    assert found.strength[1].tolist() == pytest.approx([1] * 6, abs=0.1)
    assert (found.p_value[1] > 0.5).all()


@pytest.mark.parametrize("function", [pitch_periodicity, helicality_p_value, octave_equivalence])
@pytest.mark.parametrize(
    ("pitches", "message"),
    [
        ([60], "there are 1 over 0"),
        (range(60, 83), "there are 23 over 22"),
        (range(40, 100, 5), "there are 12 over 55"),
        (range(40, 100, 2), "a grid of 2"),
    ],
)
def test_pitches_that_cannot_show_an_octave(function, pitches, message):
    with pytest.raises(NotEnoughDataError, match=message):
        function(noise(len(pitches), 8), pitches=pitches)


@pytest.mark.parametrize("options", [{"surrogates": 0}, {"surrogates": 10**6}, {"seed": -1}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="must be an integer"):
        pitch_periodicity(noise(36, 8), **options)
