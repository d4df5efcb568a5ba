import copy

import numpy as np
import pytest
import soundfile
import torch
from cases import integers
from concentration.toy_codecs import toy_dac, toy_encodec, toy_mimi
from seeded import noise
from torch.nn.utils.rnn import pad_sequence

from earmetrics import TokenConcentration
from earmetrics.checks import WeightsError
from earmetrics.functional import token_concentration


def fed(*batch, **options):
    metric = TokenConcentration(**{"top_k": 1, **options})
    metric.update(*batch)
    return metric


def kept(metric):
    return metric._total("tokens").tolist()


def padded(clips, value):
    return pad_sequence([clip.T for clip in clips], True, value).mT, [clip.shape[1] for clip in clips]


def test_a_bin_takes_the_token_at_its_middle():
    clips = [torch.arange(12), torch.arange(4), torch.arange(2), torch.tensor([7])]
    assert kept(fed(clips, [0] * 4, time_bins=4)) == [[1, 4, 7, 10], [0, 1, 2, 3], [0, 0, 1, 1], [7] * 4]


def test_every_form_finds_the_planted_codebook_and_time():
    labels = torch.arange(90) % 3
    clips = [integers(20, 4, 8 + 3 * k % 50, seed=k) for k in range(90)]
    for clip, label in zip(clips, labels, strict=True):
        clip[2, clip.shape[1] // 2 : 3 * clip.shape[1] // 4] = label
    options = {"time_bins": 4, "evidence": "held-out"}
    metric, (batch, lengths) = fed(clips, labels, **options), padded(clips, -1)
    summary = metric.summary()
    assert (summary.grid.shape, summary.grid[2, 2]) == ((4, 4), pytest.approx(1, abs=0.05))
    assert summary.top_positions == dict.fromkeys(range(3), "C3_3")
    assert summary.places["C3_3"] == "codebook 3, 50-75% of the clip"
    image = summary.plot_grid()[1].images[0]
    assert (image.get_array().argmax(), image.origin, list(image.get_extent())) == (10, "lower", [0, 100, 0.5, 4.5])

    arrays = [clip.numpy().astype(np.int16) for clip in clips]
    for form in [(batch, labels, lengths), (arrays, labels), ([clip[None, None] for clip in clips], labels)]:
        assert kept(fed(*form, **options)) == kept(metric)
        assert token_concentration(*form, top_k=1, **options) == metric.compute()
    assert fed(clips, labels, codebooks=3, **options).summary().grid.shape == (3, 4)


def test_a_codebook_axis_only_arranges_the_positions():
    tokens, labels = integers(5, 30, 3, 7, seed=0), torch.arange(30) % 2
    deep, flat = fed(tokens, labels).summary(), fed(tokens.flatten(1), labels).summary()
    assert torch.equal(deep.grid, flat.grid.view(3, 7))
    assert (deep.grid.sum(), deep.grid.max()) == pytest.approx((1, deep.concentration))


@pytest.mark.parametrize("shortest", [3, 20], ids=["fewer steps than bins", "more"])
def test_noise_cannot_predict_a_label_from_duration(shortest):
    labels = torch.arange(500) % 2
    clips = [integers(32, 2, shortest + 40 * label + k % 5, seed=k) for k, label in enumerate(labels.tolist())]
    batch, lengths = padded(clips, 0)
    summary = fed(batch, labels, lengths, time_bins=16).summary()
    assert summary.accuracy < 0.62
    assert np.isnan(summary.held_out.concentration)
    assert fed(batch, labels, time_bins=16).summary().accuracy > 0.95  # With the padding taken for tokens, it does.


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (([torch.ones(2, 4), torch.ones(2, 5)], [0, 1]), {}, "from 4 to 5 steps.*`time_bins`"),
        ((torch.ones(2, 2, 5), [0, 1], [4, 5]), {}, "from 4 to 5 steps.*`time_bins`"),
        ((torch.ones(2, 2, 5), [0, 1]), {}, "have 8 and 10.*`time_bins`"),
        ((torch.ones(2, 4, 2), [0, 1]), {}, r"codebook_axis must keep the shape \(2,\)"),
        (([torch.ones(4, 2), torch.ones(5, 2)], [0, 1]), {"time_bins": 4}, "axis before time"),
        ((torch.ones(2, 2, 4), [0, 1], [4, 320]), {"time_bins": 4}, r"tokens\[1\] has 4 steps.*not samples"),
        ((torch.ones(2, 2, 4), [0, 1], [0, 4]), {"time_bins": 4}, "length is given as 0"),
        ((torch.ones(2, 2, 4), [0, 1], [4]), {}, "2 clips but 1 lengths"),
        (([torch.ones(2, 0)], [0]), {"time_bins": 4}, r"tokens\[0\] is empty"),
        ((torch.ones(1, 2, 2, 4), [0, 1]), {}, r"audio_codes\[0\]"),
        ((torch.ones(2, 1, 4), [0, 1]), {"codebooks": 2}, "has only 1"),
    ],
)
def test_bad_tokens(batch, options, message):
    metric = fed(torch.ones(3, 2, 4), [0, 1, 1], **options)
    with pytest.raises(ValueError, match=message):
        metric.update(*batch)
    assert [len(metric._total(name)) for name in ("tokens", "labels")] == [3, 3]


def test_a_released_state_of_flattened_codebooks_takes_more_clips():
    def tokenizer(waveform):
        return (waveform.view(1, 2, 3) > 0).long()

    clips, labels = noise(20, 1, 6), torch.arange(20) % 2
    metric = fed(clips[:3], ["stale"] * 3, tokenizer=tokenizer)
    metric.load_state_dict({"tokens": [(clips[:10, 0] > 0).long()], "labels": [labels[:10]]})
    assert metric.summary().grid.shape == (1, 6)
    metric.update(clips[10:], labels[10:])
    assert torch.equal(metric.summary().grid, fed(clips, labels, tokenizer=tokenizer).summary().grid)


@pytest.fixture(scope="module")
def encodec():
    return toy_encodec()


def test_encodec_gives_its_own_codes_in_every_form(encodec, tmp_path):
    clips = [noise(800, seed=k) for k in range(2)]
    codes = encodec.encode(torch.stack(clips)[:, None], bandwidth=1.6).audio_codes[0]
    assert codes.shape == (2, 4, 10)
    assert len(codes.unique()) > 8
    encodec.save_pretrained(tmp_path)
    training = copy.deepcopy(encodec).train()
    for options in [
        {"tokenizer": training},
        {"tokenizer": encodec.encode},
        {"tokenizer": tmp_path},
        {"tokenizer": "facebook/encodec_24khz", "weights": tmp_path},
        {"tokenizer": lambda x: encodec.encode(x[:, None], bandwidth=1.6).audio_codes},
    ]:
        metric = fed(clips, [0, 1], **options)
        assert (kept(metric), metric.summary().grid.shape) == (codes.flatten(1).tolist(), (4, 10))
    assert all(module.training for module in training.modules())
    low = encodec.encode(torch.stack(clips)[:, None], bandwidth=0.8).audio_codes[0]
    assert kept(fed(clips, [0, 1], tokenizer=encodec, codebooks=2)) == low.flatten(1).tolist()


@pytest.mark.parametrize("make", [toy_dac, toy_mimi])
def test_other_codecs(make):
    codec, clip = make(), noise(8000)
    expected = codec.encode(clip[None, None]).audio_codes
    assert expected.shape[1] == 3
    assert kept(fed([clip], [0], tokenizer=codec)) == expected.flatten(1).tolist()


def test_a_chunked_stereo_encodec_gives_neither_overlap_nor_padding():
    codec, clip = toy_encodec(audio_channels=2, chunk_length_s=0.1, overlap=0.2, normalize=True), noise(1500)
    first, second, last = codec.encode(clip.expand(1, 2, -1), bandwidth=1.6).audio_codes[:, 0]
    expected = torch.cat([first[:, :8], second[:, :8], last[:, :3]], 1)
    assert kept(fed([clip], [0], tokenizer=codec)) == [expected.flatten().tolist()]


@pytest.mark.parametrize("samples", [1281, 1300, 1360])
def test_a_chunked_encodec_takes_a_clip_whose_last_two_chunks_are_short(samples):
    codec, clip = toy_encodec(chunk_length_s=0.1, overlap=0.2), noise(samples)
    chunks = [codec.encode(clip[None, None, k : k + 800], bandwidth=1.6).audio_codes[0, 0] for k in (0, 640, 1280)]
    assert kept(fed([clip], [0], tokenizer=codec)) == [torch.cat([x[:, :8] for x in chunks], 1).flatten().tolist()]


@pytest.mark.parametrize(("positions", "top_k"), [(1, 1), (32, 10), (40, 40), (128, 40)])
def test_the_default_top_k_fits_the_positions(positions, top_k):
    tokens, labels, metric = integers(5, 30, positions, seed=0), torch.arange(30) % 2, TokenConcentration()
    assert metric(tokens, labels) == token_concentration(tokens, labels, top_k=top_k)
    assert metric.summary().top_k == top_k


def test_a_codec_never_hears_padding_and_finds_the_loud_quarter(encodec):
    labels = torch.arange(60) % 2
    # Much quieter clips would all get the same tokens, and count as copies.
    clips = [0.3 * noise(1600 + 80 * (k % 7), seed=k) for k in range(60)]
    for clip in clips[1::2]:
        clip[3 * len(clip) // 4 :] *= 20
    options = {"tokenizer": encodec, "time_bins": 4, "evidence": "held-out"}
    metric = fed(clips, labels, **options)
    assert kept(fed(pad_sequence(clips, True), labels, list(map(len, clips)), **options)) == kept(metric)
    assert metric.summary().grid[:, 3].sum() == pytest.approx(1, abs=0.1)


def test_a_lower_sample_rate_takes_the_same_band_from_every_file(encodec, tmp_path):
    heard = []
    tone = torch.hann_window(4000) * torch.sin(2 * torch.pi * 3000 * torch.arange(4000) / 8000)
    soundfile.write(tmp_path / "high.wav", tone.numpy(), 8000, "FLOAT")
    with encodec.encoder.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0])):
        for rate in (None, 4000):
            fed([tmp_path / "high.wav"], [0], tokenizer=encodec, sample_rate=rate)
    assert [clip.shape[-1] for clip in heard] == [4000, 4000]
    assert [clip.abs().max().item() for clip in heard] == pytest.approx([1, 0], abs=0.02)


def test_a_model_that_is_no_codec(toy_speech):
    with pytest.raises(WeightsError, match="transformers codec"):
        fed([noise(800)], [0], tokenizer=toy_speech)
