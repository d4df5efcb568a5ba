import math

import numpy as np
import pytest
import torch
from helix_peers import octave_dips, synthetic
from scipy.stats import pearsonr
from seeded import noise
from torchaudio.transforms import MelSpectrogram

from earmetrics import Helicality, notes
from earmetrics.checks import NotEnoughDataError
from earmetrics.functional import helicality, helicality_p_value, octave_equivalence, pitch_periodicity
from earmetrics.helix.evidence import Evidence
from earmetrics.helix.features import layers_of

PITCH = torch.arange(48, 84)


def planted(turns=1.0, radius=lambda t: 1 + 0 * t, dim=32, t=PITCH - 48):
    """In a basis that is far from orthonormal."""
    t = t.double()
    angle = t * turns * math.pi / 6
    shape = torch.stack([radius(t) * angle.cos(), radius(t) * angle.sin(), t / 8], 1)
    return shape @ (noise(3, dim).double() * torch.tensor([[3.0], [1], [2]])) + 5


def walk(seed, dim=32):
    return torch.from_numpy(synthetic("walk", seed, dim))


def summary_of(*layers, pitches=PITCH, **options):
    metric = Helicality()
    metric.update(torch.stack(layers, 1), pitches)
    return metric.summary(**options)


@pytest.fixture(scope="module")
def summary():
    return summary_of(walk(0), planted(2) + noise(36, 32) / 10, torch.ones(36, 32).double(), walk(1))


def test_the_summary_holds_the_functions_results(summary):
    features = torch.stack([walk(0), planted(2) + noise(36, 32) / 10], 1)
    torch.testing.assert_close(summary.p_value[:2].float(), helicality_p_value(features))
    torch.testing.assert_close(summary.periodicity.p_value[:2].float(), pitch_periodicity(features).p_value)
    assert (summary.corrected_p_value < 0.05).tolist() == [False, True, False, False]
    assert summary.table()[1]["periodicity_strength"] == summary.periodicity.strength[1].tolist()
    torch.testing.assert_close(summary.octave.strength[:2].float(), octave_equivalence(features).strength)
    assert summary.peak_turns[1] == pytest.approx(2, abs=0.1)
    assert summary.structure == ("none", "other period", "none", "none")
    assert [row["structure"] for row in summary.table()] == list(summary.structure)


def test_the_correction_is_sidaks_for_like_layers():
    features = torch.from_numpy(synthetic("noise", 0, 64)) + 1.3 * planted(2, dim=64)
    evidence = Evidence(layers_of(features[:, None].expand(-1, 8, -1), PITCH), {"whole": np.arange(1, 7)}, 1999, 0)
    plain, corrected = (evidence.p_values("whole", corrected=choice)[0].min() for choice in (False, True))
    assert 0.01 < plain < 0.3
    assert corrected == pytest.approx(1 - (1 - plain) ** 8, abs=0.06)


def test_the_band_holds_most_walks():
    low, high = summary_of(walk(0, 256)).null_score[0]
    scores = helicality(torch.stack([walk(seed, 256) for seed in range(1, 21)], 1))
    assert ((low < scores) & (scores < high)).float().mean() >= 0.6
    assert 0.6 < low < high < 1.3


def test_harmonics_alone_make_a_helix_of_two_turns():
    mel = MelSpectrogram(16000, n_fft=2048, n_mels=128)
    summary = summary_of((mel(notes.additive(sample_rate=16000)) + 1e-3).log().mean(-1))
    assert summary.corrected_p_value < 0.05
    assert summary.turns_per_octave.item() == pytest.approx(2, abs=0.1)


def test_flags():
    summary = summary_of(planted(2), planted(0.95), planted(2, radius=lambda t: 1 - t / 18), surrogates=0)
    assert summary.omega_on_bound.tolist() == [False, True, False]
    assert summary.radius_crosses_zero.tolist() == [False, False, True]
    with pytest.raises(ValueError, match="radius passes through zero"):
        summary.transpose(planted(), 1, layer=3)


def test_verdicts():
    assert summary_of(walk(0), walk(1)).verdict.startswith("No layer is shown to hear octaves, or to repeat")
    assert summary_of(walk(0), planted(2)).verdict.endswith("repeat with another period in layer 2.")
    found = summary_of(walk(0), planted() + noise(36, 32), planted())
    assert found.verdict == (
        "Octave equivalence is found in layer 3 and 1 more: the shape is a helix, which rises with pitch "
        f"(strength {octave_dips(planted().numpy()):.2f}, p = 0.005, corrected for 3 layers)."
    )
    assert "no surrogates were drawn" in summary_of(planted(), surrogates=0).verdict
    assert "with 19 surrogates, no p-value can be under" in summary_of(planted(), surrogates=19).verdict
    octave = summary_of(walk(0)[:12], pitches=PITCH[:12])
    assert octave.structure is None
    assert torch.cat([octave.p_value, octave.octave.p_value]).isnan().all()
    assert "but there are 12 over 11 semitones" in octave.verdict
    with pytest.raises(NotEnoughDataError, match="two octaves"):
        octave.plot_periodicity()


@pytest.mark.parametrize("turns", [1, -1, 1.7])
@pytest.mark.parametrize("semitones", [1, 7, -5, 12])
def test_transposed_notes_land_on_the_right_notes(turns, semitones):
    features = planted(turns, radius=lambda t: 1.3 - t / 60)
    moved = summary_of(features, surrogates=0).transpose(features, semitones)
    targets = torch.arange(36) + semitones
    inside = (targets >= 0) & (targets < 36)
    assert torch.equal(torch.cdist(moved, features).argmin(1)[inside], targets[inside])


def test_transposing_keeps_all_else(summary):
    frames = (planted(2) + noise(36, 32, seed=3) / 10).float().view(4, 9, 32).requires_grad_()
    moved = summary.transpose(frames, torch.arange(4)[:, None])
    assert (moved.shape, moved.dtype, moved.requires_grad) == (frames.shape, torch.float32, True)
    torch.testing.assert_close(moved[0], frames[0])
    torch.testing.assert_close(summary.transpose(moved, -torch.arange(4)[:, None]), frames, atol=1e-4, rtol=0)
    assert torch.linalg.matrix_rank((moved - frames).flatten(0, 1), atol=1e-3) == 3
    for features, semitones, layer, message in (
        (frames[..., :31], 1, 2, r"must be \(\.\.\., 32\)"),
        (frames, torch.ones(5), 2, "broadcast to"),
        (frames, math.nan, 2, "NaN"),
        (frames, 1, 3, "has no helix"),
        (frames, 1, 9, "`layer` must be one of"),
    ):
        with pytest.raises(ValueError, match=message):
            summary.transpose(features, semitones, layer=layer)


def test_a_layer_narrower_than_the_others_is_transposed_at_its_own_width():
    narrow = planted(dim=10)
    padded = summary_of(torch.nn.functional.pad(narrow, (0, 22)), walk(0), surrogates=0)
    torch.testing.assert_close(padded.transpose(narrow, 3), summary_of(narrow, surrogates=0).transpose(narrow, 3))


def test_figures_show_the_summarys_numbers(summary):
    label = "_my $model$"
    _, ax = summary.plot_depth(label=label, normalise=True)
    summary_of(walk(0), surrogates=0).plot_depth(ax, label="other", normalise=True)
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [[0.25, 0.5, 0.75, 1], summary.score])
    ringed = summary_of(planted(2), planted(), walk(0))
    assert ringed.plot_depth()[1].collections[1].get_offsets().tolist() == [[2, ringed.score[1]]]
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert [legend[0], legend[-1]] == ["\u200b_my \\$model\\$", "other"]
    assert [text.get_text().strip() for text in summary.plot(label=label)[1].texts] == ["C3", "C4", "C5"]
    shown = summary.plot_periodicity(label=label)[1].images[0].get_array()
    np.testing.assert_allclose(shown[:, 1], summary.periodicity.strength[1].clamp(min=1))
    assert pitch_periodicity(planted(2)).plot()[1].images[0].get_array().argmax() == 1
    scored = [0, 1, 3]
    expected = pearsonr(summary.fit.r0[scored], summary.score[scored])[0]
    assert summary.plot_radius(label=label)[1].patches[0].get_width() == pytest.approx(expected)
    assert len(summary.plot_radius(summary.plot_radius()[1])[1].get_yticks()) == 2
    heights = summary.plot_height(label=label)[1].lines[0].get_xydata()
    drawn = summary.plot_pitch_correlation(label=label)[1].lines[0].get_ydata()
    assert drawn[1] == pytest.approx(pearsonr(*heights.T)[0])
