import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helix_peers import helix, scipy_score, synthetic, triples
from seeded import noise
from toys import load, pooled, save_musicgen

from earmetrics import Helicality, HelixBounds, Probe, notes
from earmetrics.checks import NotEnoughDataError
from earmetrics.functional import fit_helix, helicality, helicality_p_value
from earmetrics.helix.model import PRESETS
from earmetrics.helix.search import best_pose, moved

T = np.arange(36.0)
PITCH = torch.arange(48, 84)
FONT = Path("/usr/share/sounds/sf2/TimGM6mb.sf2")


def features(kind, seed=0, **options):
    return torch.from_numpy(synthetic(kind, seed, **{"dim": 64, **options}))


@pytest.fixture(scope="module")
def activations():
    return pooled(load("openai/whisper-tiny"), notes.additive(sample_rate=16000)[:, :16000].unbind()).double()


@pytest.mark.parametrize("omega", [0.6, -1.3])
def test_a_perfect_helix_gives_its_parameters_and_a_finite_score(omega):
    points = torch.from_numpy(helix([-1.5, 0.09, 1.7, -0.02, omega, 0.4, 1.1, -2.0], T))
    fit = fit_helix(points)
    assert (fit.h0, fit.h_pitch, fit.r0, fit.r_slope, fit.omega) == pytest.approx(
        (-1.5, 0.09, 1.7, -0.02, omega), abs=1e-5
    )
    assert math.remainder(omega * (17.5 - fit.t0) - 0.4, math.tau) == pytest.approx(0, abs=1e-5)
    torch.testing.assert_close(fit.curve(torch.from_numpy(T)), points, atol=1e-5, rtol=0)
    assert 1e10 < fit.score < math.inf


@pytest.mark.parametrize("bounds", [None, "musicgen-small", "jukebox-middle"])
@pytest.mark.parametrize("kind", ["sharp", "helix", "noise", "walk", "real"])
def test_within_a_thousandth_of_many_start_scipy(kind, bounds, activations):
    if kind == "sharp":
        points = helix([-1.5, 0.09, 1.7, -0.02, 0.9, 0.4, 1.1, -2.0], T) + noise(3, 36, 3).numpy() / 10
    else:
        points = triples(activations[:, 2].numpy() if kind == "real" else features(kind).numpy())[::4]
    limits = PRESETS[bounds]._asdict() if bounds else {}
    fit = fit_helix(torch.from_numpy(points), bounds=bounds)
    assert all(ours >= 0.999 * scipy_score(x, limits, starts=30) for ours, x in zip(fit.score, points, strict=True))
    # The score is that of the reported parameters, and those keep their bounds.
    error = (fit.curve(torch.from_numpy(T)) - torch.from_numpy(points)).square().sum(-1).mean(-1)
    torch.testing.assert_close(fit.score, 1 / error)
    for name, (low, high) in limits.items():
        values = fit.omega.abs() if name == "omega" else getattr(fit, name)
        assert low - 1e-9 <= values.min() <= values.max() <= high + 1e-9


def test_two_optima_closer_than_the_grid():
    points = triples(synthetic("noisy-walk", 5, dim=200))[2]
    expected = scipy_score(points, PRESETS["musicgen-small"]._asdict(), starts=400)
    assert fit_helix(torch.from_numpy(points), bounds="musicgen-small").score >= 0.9999 * expected


def test_the_pipeline_matches_numpy_and_scipy():
    x = features("helix", strength=0.4)
    scores = [scipy_score(points, starts=20) for points in triples(x.numpy())]
    metric = Helicality()
    metric.update(x, PITCH)
    assert helicality(x) == metric.compute() == pytest.approx(max(scores), rel=1e-4)
    assert metric.summary(surrogates=0).fit.explained.item() == pytest.approx(1 - 1 / (3 * max(scores)), rel=1e-4)


@pytest.mark.parametrize("bounds", [None, "musicgen-small"])
def test_no_triple_that_is_left_unpolished_would_have_won(bounds):
    layers = [features(kind, seed, dim=8) for kind in ("noise", "walk", "noisy-walk", "helix") for seed in range(5)]
    every = fit_helix(torch.from_numpy(np.stack([triples(layer.numpy()) for layer in layers])), bounds=bounds)
    assert helicality(torch.stack(layers, 1), bounds=bounds).tolist() == pytest.approx(every.score.amax(1), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_rotation_scale_offset_and_other_layers_change_nothing(seed):
    x = features("noisy-walk", seed)
    rotated = 1e3 * x @ torch.linalg.qr(noise(64, 64, seed=seed).double())[0] + 50
    scores = helicality(torch.stack([x, rotated, features("noise")], 1))
    assert scores[:2].tolist() == pytest.approx([helicality(x).item()] * 2, rel=1e-6)
    assert torch.equal(helicality(x), helicality(x))


def test_pitches_in_any_order_repeated_and_with_gaps():
    kept = torch.tensor([k for k in range(3, 36) if k % 5])
    x, jitter = features("helix")[kept], noise(len(kept), 64).double()
    expected = max(scipy_score(points, starts=20, t=kept.numpy() - 3.0) for points in triples(x.numpy()))
    rows, pitch = torch.cat([x + jitter, x - jitter, x[:4]]), torch.cat([kept, kept, kept[:4]]) + 48
    metric = Helicality()
    for part in torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).split(7):
        metric.update(rows[part], pitch[part])
    assert [metric.compute(), helicality(rows, pitches=pitch)] == pytest.approx([expected] * 2, rel=1e-4)


def test_the_circle_of_fifths_needs_wider_bounds():
    angle = PITCH * 7 * math.pi / 6
    x = torch.stack([angle.cos(), angle.sin(), PITCH / 10], 1)
    assert helicality(x) < 1
    for bounds in ("fifths", HelixBounds(omega=(2, 3)), {"omega": (2, 3)}):
        metric = Helicality(bounds=bounds)
        metric.update(x, PITCH)
        assert metric.summary(surrogates=0).turns_per_octave.item() == pytest.approx(5, abs=0.01)


def test_refining_mends_a_poor_pose_and_never_harms_a_good_one(monkeypatch):
    points = torch.from_numpy(triples(features("helix").numpy())[:1])
    best = fit_helix(points).score
    assert fit_helix(points, refine_trials=15).score >= best * (1 - 1e-12)

    def knocked_off(points, semitones, bounds):
        return moved(best_pose(points, semitones, bounds), points.new_full((1, 4), 0.08), semitones, bounds)

    monkeypatch.setattr("earmetrics.helix.score.best_pose", knocked_off)
    poor, refined = (fit_helix(points, refine_trials=trials).score for trials in (0, 100))
    assert best - refined < (best - poor) / 4


def test_the_papers_protocol_falls_short_with_all_its_trials():
    points = torch.from_numpy(triples(features("helix").numpy())[0])
    paper = fit_helix(points, bounds="jukebox-5b", method="paper")
    assert 1 / 3 < paper.score < 0.99 * fit_helix(points, bounds="jukebox-5b").score
    torch.testing.assert_close(paper.score, 1 / (paper.curve(torch.from_numpy(T)) - points).square().sum(-1).mean(-1))


def test_the_summary_finds_the_helix_in_the_models_own_space():
    basis = torch.linalg.qr(noise(40, 3).double())[0].T
    t = torch.from_numpy(T)
    x = torch.stack([t / 3, (t * math.pi / 3).cos(), (t * math.pi / 3).sin()], 1) @ basis + 7
    metric = Helicality()
    metric.update(torch.stack([noise(36, 40).double(), x], 1), PITCH)
    summary = metric.summary(surrogates=19)
    row = summary.table()[1]
    assert (summary.best_layer, row["triple"], row["p_value"]) == (2, [1, 2, 3], pytest.approx(0.05))
    names = "turns_per_octave", "pitch_correlation", "first_component_alignment"
    assert [row[name] for name in names] == pytest.approx([2, 1, 1], abs=0.02)
    assert torch.cosine_similarity(summary.feature_axis[1], basis[0], 0) > 0.999
    frame = torch.stack([summary.fit.axis[1], summary.fit.u[1], summary.fit.v[1]], 1)
    directions = torch.cat([summary.feature_axis[1:], summary.feature_plane[1]])
    torch.testing.assert_close(summary.feature_mean[1] + summary.points[1] @ frame @ directions, x)
    assert summary.plot_depth()[1].lines[0].get_ydata().tolist() == summary.score.tolist()


def test_degenerate_layers():
    x = features("helix").float()
    planar = x[:, :2] @ noise(2, 64) + 3
    layers = torch.stack([x, torch.full_like(x, 0.1), planar, x[:, :4] @ noise(4, 64)], 1)
    scores = helicality(layers)
    assert scores.isnan().tolist() == helicality_p_value(layers, surrogates=9).isnan().tolist() == [0, 1, 1, 0]
    assert scores[3] == pytest.approx(
        fit_helix(torch.from_numpy(triples(layers[:, 3].numpy())[[0, 1, 3, 6]])).score.max().item(), rel=1e-4
    )
    metric = Helicality()
    assert metric(layers, PITCH) == scores[[0, 3]].max()
    for few, pitch, message in ((layers[:, 1], PITCH, "three independent"), (x[:5], PITCH[:5], "6 distinct pitches")):
        metric = Helicality()
        metric.update(few, pitch)
        with pytest.warns(UserWarning, match=message):
            assert metric.compute().isnan()
        with pytest.raises(NotEnoughDataError, match=message):
            metric.summary()


@pytest.mark.parametrize(
    ("x", "pitch", "message"),
    [
        (torch.full((2, 8), math.inf), [48, 49], r"NaN or infinite value at \[0, 0\]"),
        (noise(2, 8), [48, 48.5], "must hold integers"),
        (noise(2, 8), [48], "2 items but 1 pitches"),
        (noise(2, 8), [48, 47], "Pitch 47 is not among"),
        (noise(2, 9), [48, 49], r"must keep the shape \(1, 8\)"),
        (noise(2, 1, 1, 8), [48, 49], r"\(items, layers, dim\)"),
    ],
)
def test_bad_input(x, pitch, message):
    metric = Helicality()
    metric.update(noise(2, 8), [50, 51])
    with pytest.raises(ValueError, match=message):
        metric.update(x, pitch)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": "big"},
        {"bounds": {"omega": (1, 4)}},
        {"bounds": {"r0": (2, 1)}},
        {"bounds": {"t0": (0, 1)}},
        {"method": "paper"},
    ],
)
def test_bad_bounds(options):
    with pytest.raises(ValueError, match="`bounds` must"):
        Helicality(**options)


def test_audio_goes_through_every_layer(activations, tmp_path):
    metric = Helicality("openai/whisper-tiny")
    metric.update(notes.additive(sample_rate=16000)[:, :16000], PITCH)
    torch.testing.assert_close(metric.summary(surrogates=0).score.float(), helicality(activations))
    save_musicgen(tmp_path)
    metric = Helicality("facebook/musicgen-small", weights=tmp_path, sample_rate=8000)
    metric.update(notes.additive(sample_rate=8000)[:, :4000], PITCH)
    assert metric.summary(surrogates=0).layers == (1, 2, 3, 4)
    assert (metric.summary(surrogates=0).score > 1 / 3).all()


def test_probed_layers_of_different_widths():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Unflatten(1, (1, -1)), torch.nn.Conv1d(1, 12, 64, 32), torch.nn.ReLU(), torch.nn.Conv1d(12, 7, 1)
    )
    audio, metric = notes.additive(sample_rate=4000), Helicality(Probe(model, ["2", "3"], feature_axis=1))
    metric.update(audio, PITCH)
    expected = [helicality(model[:depth](audio).mean(2)).item() for depth in (3, 4)]
    assert (metric.summary(surrogates=0).layers, metric.summary(surrogates=0).score.tolist()) == (
        ("2", "3"),
        pytest.approx(expected, rel=1e-3),
    )
    with pytest.raises(ValueError, match="among the model's modules"):
        Probe(model, ["9"], feature_axis=1)


def assert_in_tune(clips, pitches):
    """The largest peak within half an octave of the fundamental is the fundamental."""
    assert clips.shape == (len(pitches), 64000)
    assert clips.abs().amax(1).tolist() == [1] * len(pitches)
    for clip, pitch in zip(clips, pitches, strict=True):
        hertz = 440 * 2 ** ((pitch - 69) / 12)
        low, high = int(hertz / 1.41), int(hertz * 1.41)
        assert low + torch.fft.rfft(clip[:16000]).abs()[low:high].argmax() == pytest.approx(hertz, rel=0.01)


def test_additive_tones():
    assert_in_tune(notes.additive(sample_rate=16000), range(48, 84))
    short, usual, long = (notes.additive([60], sample_rate=8000, duration=seconds) for seconds in (0.25, 4, 6.5))
    assert (short.shape, long.shape) == ((1, 2000), (1, 52000))
    assert torch.equal(short, usual[:, :2000])
    assert torch.equal(long[:, 16000:48000], usual)
    for duration in (0, math.nan, 1e6):
        with pytest.raises(ValueError, match="`duration` must be a number"):
            notes.additive(sample_rate=8000, duration=duration)
    with pytest.raises(ValueError, match="too high"):
        notes.additive([120], sample_rate=8000)


@pytest.mark.skipif(not FONT.exists(), reason="needs Debian's timgm6mb-soundfont")
def test_sound_font():
    pytest.importorskip("fluidsynth", exc_type=ImportError)
    piano = notes.sound_font(FONT, [48, 69, 83], sample_rate=16000)
    assert_in_tune(piano, [48, 69, 83])
    torch.testing.assert_close(piano[1], notes.sound_font(FONT, [69], sample_rate=16000)[0])
    assert torch.cosine_similarity(piano[1], notes.sound_font(FONT, [69], sample_rate=16000, program=73)[0], 0) < 0.9
    short = notes.sound_font(FONT, [69], sample_rate=16000, duration=1.5)
    assert short.shape == (1, 24000)
    assert torch.cosine_similarity(short[0], piano[1, :24000], 0) > 0.999
    with pytest.raises(ValueError, match="not a sound font"):
        notes.sound_font(__file__, sample_rate=16000)
