"""FAD and KAD against their formulas in SciPy, and their intervals against repeated samples."""

import numpy as np
import pytest
import torch
import transformers
from scipy.linalg import sqrtm, svdvals
from scipy.spatial.distance import cdist, pdist
from seeded import clip, frames, noise
from torchmetrics import MetricCollection

from earmetrics import AudioBERTScore, FrechetAudioDistance, KernelAudioDistance, embed
from earmetrics.checks import NotEnoughDataError
from earmetrics.distances.frechet import moments, rows_with
from earmetrics.distances.kernel import Kernel, summarise_kernel
from earmetrics.distances.sets import Grouped
from earmetrics.functional import frechet_distance, kernel_distance

KINDS = {FrechetAudioDistance: frechet_distance, KernelAudioDistance: kernel_distance}


def samples(count, dim, seed, shift=0.0):
    generator = np.random.default_rng(seed)
    return (generator.standard_normal((count, dim)) * np.geomspace(1, 0.01, dim) + shift).astype(np.float32)


def scipy_kad(x, y):
    width = np.quantile(pdist(y), 0.5, method="lower")
    within = sum(np.exp(-(pdist(side) ** 2) / (2 * width**2)).mean() for side in (x, y))
    return 100 * (within - 2 * np.exp(-(cdist(x, y) ** 2) / (2 * width**2)).mean())


def test_fad_is_the_formula_of_fadtk():
    x, y = samples(5000, 48, 0, 0.1).astype(float), 1.3 * samples(300, 48, 1).astype(float)
    first, second = np.cov(x.T), np.cov(y.T)
    expected = ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert frechet_distance(x, y).item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("many", "few"), [(2, 2), (40, 7), (7, 900)])
@pytest.mark.parametrize("offset", [0, 100])
def test_fad_with_fewer_items_than_dimensions(many, few, offset):
    x, y = samples(many, 768, 0, offset + 0.05).astype(float), samples(few, 768, 1, offset).astype(float)
    a, b = ((side - side.mean(0)) / np.sqrt(len(side) - 1) for side in (x, y))
    expected = ((x.mean(0) - y.mean(0)) ** 2).sum() + (a**2).sum() + (b**2).sum() - 2 * svdvals(a @ b.T).sum()
    assert frechet_distance(x, y).item() == pytest.approx(expected, rel=1e-5)
    assert 0 <= frechet_distance(y, y) < 1e-4


@pytest.mark.parametrize(("many", "few", "dim"), [(2, 2, 3), (30, 41, 768), (2100, 1100, 16), (9, 4200, 2)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1, 300)])
def test_kad_is_the_formula_of_kadtk_with_the_references_bandwidth(many, few, dim, scale, offset):
    x, y = scale * samples(many, dim, 0, offset + 0.05), scale * samples(few, dim, 1, offset)
    assert kernel_distance(x, y).item() == pytest.approx(scipy_kad(x.astype(float), y.astype(float)), abs=5e-5)


def test_kad_is_unbiased_where_fad_is_not():
    pairs = [(samples(20, 32, seed), samples(30, 32, seed + 1000)) for seed in range(200)]
    kad, fad = (np.array([function(*pair) for pair in pairs]) for function in (kernel_distance, frechet_distance))
    assert abs(kad.mean()) < 3 * kad.std() / 200**0.5
    assert fad.min() > 0.2


@pytest.mark.parametrize("function", KINDS.values())
def test_bad_embeddings(function):
    good = noise(5, 3)
    for bad, message in ((noise(5, 4), "one dim"), (good[0], r"\(items, dim\)"), (good / 0, "NaN"), (good[:1], "two")):
        with pytest.raises(ValueError, match=message):
            function(bad, good)
    with pytest.raises(NotEnoughDataError, match="no width"):
        kernel_distance(good, torch.cat([good[:1].repeat(9, 1), good[1:2]]))


def as_clips(waveforms):
    return waveforms[:, None]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("embedding", ["clip", "frames"])
def test_the_class_is_the_function_of_the_embeddings(kind, embedding):
    preds, target = [noise(800 + 160 * k, seed=k) + 0.02 for k in range(60)], noise(25, 1600, seed=99)
    metric = kind(frames, embedding=embedding)
    metric.update(preds[:30], None)
    metric.update(None, torch.nn.functional.pad(target, (0, 500)))
    metric.update(preds[30:])
    pool = (lambda x: x.mean(0, keepdim=True)) if embedding == "clip" else (lambda x: x)
    sides = [torch.cat([pool(tokens) for tokens in embed(audio, frames)]) for audio in (preds, target)]
    summary, expected = metric.summary(), KINDS[kind](*sides).item()
    assert [metric.compute().item(), summary.distance.value] == pytest.approx([expected] * 2, rel=1e-4)
    assert (summary.preds, summary.target) == tuple(map(len, sides))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_reference_counts_once_however_it_is_padded_and_however_often_it_comes(kind, call):
    metric, expected = (kind("cochlea", sample_rate=22050) for _ in range(2))
    target = noise(6, 3000, seed=99).cumsum(1) / 9
    for seed in range(4):
        getattr(metric, call)(noise(12, 3000, seed=seed), torch.nn.functional.pad(target, (0, 7 * seed)).repeat(2, 1))
        expected.update(noise(12, 3000, seed=seed), None if seed else target)
    assert (metric.summary().preds, metric.summary().target) == (48, 6)
    assert metric.compute() == pytest.approx(expected.compute().item(), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_measures_its_batch_against_the_kept_references(kind):
    metric, target = kind(frames, reset_real_features=False), noise(12, 320, seed=9)
    metric.update(noise(5, 160), target)
    assert metric(noise(6, 160, seed=1)) == kind(frames)(noise(6, 160, seed=1), target)
    assert (metric.summary().preds, metric.summary().target) == (11, 12)


@pytest.mark.parametrize("count", [0, 1, 2, 5, 6, 300])
def test_saved_sums_become_rows_with_those_sums(count):
    sums = moments(noise(count, 5) + 3)
    torch.testing.assert_close(moments(rows_with(sums)).triu(), sums.triu())


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_are_as_wide_as_repeated_samples_spread(kind):
    summaries = []
    for seed in range(40):
        metric = kind(as_clips)
        metric.update(list(samples(64, 4, seed, 0.5)), list(samples(64, 4, seed + 100)))
        summaries.append(metric.summary())
    value, low, high = np.array([summary.distance for summary in summaries]).T
    assert ((low < value.mean()) & (value.mean() < high)).mean() >= 0.85
    assert 1.5 < (high - value).mean() / value.std() < 3.5
    assert abs(np.mean([summary.between_halves for summary in summaries])) < value.mean() / 4


def test_kads_interval_allows_for_the_chance_in_its_width():
    """With the width held fixed, these intervals cover the mean 83% of the time."""
    groups, estimates = torch.arange(256) % 8, []
    for seed in range(300):
        preds, target = (Grouped(torch.from_numpy(samples(256, 4, 2 * seed + k, k / 2)), groups) for k in (1, 0))
        estimates.append(summarise_kernel(preds, Kernel(target)).distance)
    value, low, high = np.array(estimates).T
    assert 0.91 < ((low < value.mean()) & (value.mean() < high)).mean() < 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_references_can_be_kept_across_epochs(kind, embedded):
    metric, target = kind(frames, reset_real_features=False), noise(12, 320, seed=9)
    metric.update(noise(4, 160), target[:4])  # Lightning's sanity check sees only a few.
    for epoch, given in enumerate([target, target, None]):
        metric.reset()
        metric.update(noise(12, 160, seed=epoch), given)
        before = len(embedded)
        assert metric.compute() == pytest.approx(kind(frames)(noise(12, 160, seed=epoch), target).item(), abs=1e-5)
        del embedded[before:]
    assert embedded.count(320) == 12


def test_one_side_alone_is_nan():
    for kind in KINDS:
        with pytest.warns(UserWarning, match="no `target`"):
            assert kind(frames)(noise(4, 160)).isnan()


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_collection_runs_each_clip_once(toy_speech, embedded, call):
    metrics = MetricCollection([kind(toy_speech) for kind in (*KINDS, AudioBERTScore)])
    for seed in range(2):
        getattr(metrics, call)(noise(20, 1000, seed=seed + len(call)), noise(20, 1200, seed=seed + len(call)))
    assert len(embedded) == 80
    assert all(value.isfinite() for value in metrics.compute().values())


def test_real_sounds_are_near_their_own_kind_and_far_from_speech(data):
    sounds, speech = sorted(data.glob("esc10/*/*.ogg")), sorted(data.glob("fsdd/recordings/*.wav"))[::150]
    for kind in KINDS:
        near, far = kind("cochlea"), kind("cochlea")
        near.update(sounds[::2], sounds[1::2])
        far.update(speech, sounds[1::2])
        assert far.summary().distance.value > near.summary().distance.high
    assert near.summary().distance.low < 0


@pytest.mark.parametrize("fused", [False, True])
def test_clap_matches_transformers_and_fuses_no_short_clip(tmp_path, fused):
    torch.manual_seed(0)
    audio = {
        "depths": [1, 1, 1, 1],
        "num_attention_heads": [1, 1, 2, 2],
        "patch_embeds_hidden_size": 8,
        "hidden_size": 64,
    }
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 9}
    config = transformers.ClapConfig(text_config=text, audio_config=audio | {"enable_fusion": fused}, projection_dim=12)
    model = transformers.ClapModel(config).eval()
    preprocess = transformers.ClapFeatureExtractor(truncation="fusion" if fused else "rand_trunc")
    for part in (model, preprocess):
        part.save_pretrained(tmp_path)
    short, long = clip("chirp_2s"), torch.cat([clip("rise_10s").repeat(3), clip("fall_10s")])
    expected = []
    for window in (short, long[:480000], long[-480000:]):
        inputs = preprocess(window.numpy(), sampling_rate=48000, return_tensors="pt")
        assert inputs["is_longer"].item() == fused
        # LAION's `get_audio_features` sets `longer` only for a clip of more than 480,000 samples.
        features = model.get_audio_features(inputs["input_features"], is_longer=torch.tensor([[False]]))
        expected.append(features.pooler_output.detach())
    for options in ({"extractor": "clap", "weights": tmp_path}, {"extractor": tmp_path}):
        torch.testing.assert_close(torch.cat(embed([short, long], **options)), torch.cat(expected), atol=1e-5, rtol=0)
    assert (expected[0] - expected[1]).abs().max() > 1e-3
