import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file
from seeded import known, noise, seeded_weights
from toys import CPU, save_official_layout

from earmetrics import TokenConcentration, reconstruct
from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import load_clips
from earmetrics._networks.sharing import SharedNetwork
from earmetrics.checks import WeightsError
from earmetrics.concentration.tokenizers.images import image_format, spectrogram_images
from earmetrics.concentration.tokenizers.kmeans import patches, quantise
from earmetrics.concentration.tokenizers.loading import TokenizerRecipe, tokenizer_recipe
from earmetrics.concentration.tokenizers.titok_decoder import TiTokDecoder

CASES = known("image-tokenizers")["cases"]
NAMES = dict(zip(CASES, ["one-d-piece-s", "titok-s128", "titok-b64", "titok-sl256-vq8k"], strict=True))


def known_images():
    c, y, x = np.indices((3, 256, 256))
    images = 3 * x + 5 * y + x * y // 64 + 85 * c, 37 * (x // 8) + 11 * (y // 4) + 53 * (c + 1) * (y // 32)
    return torch.from_numpy(np.stack(images) % 256 / 255).float()


def load(name, folder):
    return SharedNetwork(TokenizerRecipe.load, tokenizer_recipe(NAMES[name], 8000, folder)).get(CPU)


@pytest.fixture(scope="module")
def one_d_piece(tmp_path_factory):
    return save_official_layout("one_d_piece_s256", tmp_path_factory.mktemp("one-d-piece"))


def tone(hertz, samples=4000):
    return torch.sin(2 * torch.pi * hertz * torch.arange(samples, dtype=torch.float64) / 8000).float()


@pytest.mark.parametrize("name", CASES)
def test_known_latents_and_ids(name, tmp_path):
    case, tokenizer = CASES[name], load(name, save_official_layout(name, tmp_path))
    tokenizer.files[0].unlink()
    np.testing.assert_allclose(
        tokenizer.latents(known_images())[:, : len(case["latents"][0])], case["latents"], atol=1e-4
    )
    clear = torch.tensor(case["margins"]) > 1e-3
    assert torch.equal(tokenizer.encode(known_images())[clear], torch.tensor(case["token_ids"])[clear])


def test_known_decoder_output(one_d_piece):
    case = CASES["one_d_piece_s256"]
    pixels = TiTokDecoder(load("one_d_piece_s256", one_d_piece))(torch.tensor(case["token_ids"])[:1, :64])
    np.testing.assert_allclose(pixels[0, :, ::17, ::17], case["decoder"]["pixels"], atol=1e-3)


def test_the_later_decoder_unfolds_patches_by_row_column_and_colour(tmp_path):
    shapes = CASES["one_d_piece_s256"]["decoder"]["shapes"]
    shapes = {key: shape for key, shape in shapes.items() if key.startswith("decoder") and "ffn" not in key}
    weights = seeded_weights(CASES["titok_sl256_vq8k"]["shapes"] | shapes | {"decoder.decoder_embed.weight": [512, 64]})
    weights |= {"decoder.ffn.0.weight": torch.zeros(768, 512, 1, 1), "decoder.ffn.0.bias": torch.arange(768.0)}
    save_file(weights | {"decoder.conv_out.weight": torch.eye(3)[..., None, None]}, tmp_path / "model.safetensors")
    pixels = TiTokDecoder(load("titok_sl256_vq8k", tmp_path))(torch.zeros(1, 256, dtype=torch.long))
    colour, row, column = np.indices((3, 256, 256))
    np.testing.assert_array_equal(pixels[0], (row % 16 * 16 + column % 16) * 3 + colour)


def test_the_audio_pipeline_keeps_the_first_64_of_each_half(one_d_piece):
    clips, tokenizer = [tone(500), tone(3000, 3000)], load("one_d_piece_s256", one_d_piece)
    metric = TokenConcentration(tokenizer="one-d-piece-s", sample_rate=8000, weights=one_d_piece)
    metric.update(clips, [0, 1])
    summary = metric.summary()
    ids = tokenizer.encode(spectrogram_images(clips[0], 8000)[:, None].expand(-1, 3, -1, -1))
    assert summary.tokens[0].tolist() == ids[0, :64].tolist() + ids[1, :64].tolist()
    assert summary.positions[63:65] == ("L_64", "H_1")
    assert summary.grid.shape == (2, 64)
    assert [text.get_text() for text in summary.plot_grid()[1].get_yticklabels()] == ["low", "high"]
    result = reconstruct(clips[0], tokenizer="one-d-piece-s", sample_rate=8000, weights=one_d_piece)
    assert result.original[:, 128, 0].argmax() == 511 - 64
    assert result.plot()[1].images[0].get_array().shape == (512, 512, 3)
    with pytest.raises(WeightsError, match="makes 256 tokens, not 64"):
        TokenConcentration(tokenizer="titok-b64", sample_rate=8000, weights=one_d_piece).update(clips, [0, 1])


def test_images_match_torchs_stft_and_ignore_gain():
    clip = noise(256 * 64) + tone(700, 256 * 64)
    padded = torch.nn.functional.pad(clip, (512 - 32, 512))
    power = torch.stft(padded, 1024, 64, 256, torch.hann_window(256), center=False, return_complex=True).abs() ** 2
    expected = (10 * (power[:512, :256] / power[:512, :256].max()).log10() / 80 + 1).clamp(min=0)
    for gain in (1, 1e-4):
        images = spectrogram_images(gain * clip, 8000)
        torch.testing.assert_close(images.flip(1).flatten(0, 1), expected, atol=1e-3, rtol=0)


def test_a_long_clip_loses_no_click_and_silence_is_black():
    for at in range(400_000, 403_000, 500):
        assert spectrogram_images(torch.zeros(800_000).index_fill(0, torch.tensor(at), 1), 8000).max() == 1
    assert spectrogram_images(torch.zeros(300), 8000).max() == pytest.approx(0, abs=1e-6)


def test_patches_are_the_images_averaged_down():
    clips = [noise(3000).cumsum(0), tone(700, 90_000) + noise(90_000)]
    small = torch.nn.functional.avg_pool2d(torch.stack([spectrogram_images(clip, 8000) for clip in clips]), (4, 8))
    expected = 255 * small.unfold(2, 8, 8).unfold(3, 4, 4).reshape(2, 128, 32)
    np.testing.assert_allclose(patches(clips, 8000), expected, atol=0.55, rtol=0)


def test_kmeans_recovers_planted_codes():
    generator = np.random.default_rng(0)
    codes, planted = generator.integers(256, size=(200, 32), dtype=np.uint8), generator.integers(200, size=(30, 128))
    ids = quantise(codes[planted])
    assert len(set(zip(planted.flat, ids.flat, strict=True))) == len(np.unique(ids)) == 200


def test_a_rounding_difference_does_not_redraw_the_codebook():
    rows = patches([noise(2000, seed=k).cumsum(0) for k in range(20)], 8000).numpy()
    rounded_otherwise = rows.copy()
    rounded_otherwise[::4, 0, 0] ^= 1
    assert (quantise(rows) == quantise(rounded_otherwise)).mean() > 0.95


def test_kmeans_tokens_do_not_depend_on_batches_or_order():
    labels = torch.arange(100) % 2
    clips = [tone(500 + 2600 * label, 2000 + 50 * k) + noise(2000 + 50 * k, seed=k) for k, label in enumerate(labels)]
    clips[0] = torch.zeros(2000)
    whole, pieces = (TokenConcentration(tokenizer="kmeans", sample_rate=8000) for _ in range(2))
    whole.update(clips, labels)
    for k in reversed(range(100)):
        pieces.update(clips[k], labels[k])
    summary = whole.summary()
    assert np.array_equal(summary.tokens, pieces.summary().tokens)
    assert (summary.tokens.shape, summary.accuracy) == ((100, 128), 1)
    with pytest.raises(ValueError, match=r"waveforms\[0\] is too short: 100"):
        whole.update(torch.zeros(100), [0])


def test_the_seed_reaches_the_codebook():
    def tokens(seed):
        metric = TokenConcentration(tokenizer="kmeans", sample_rate=8000, seed=seed)
        metric.update(noise(4, 2000), [0, 1, 2, 3])
        return metric.summary().tokens.tolist()

    assert tokens(1) == tokens(1) != tokens(0)


@pytest.mark.parametrize(("hertz", "band", "step"), [(875, 3, 1), (3125, 12, 6)])
def test_the_grid_shows_a_beep_at_its_frequency_and_time(hertz, band, step):
    labels = torch.arange(60) % 2
    envelope = torch.nn.functional.pad(torch.hann_window(800), (1000 * step + 100, 1000 * (7 - step) + 100))
    clips = 0.1 * noise(60, 8000) + tone(125, 8000) + 0.1 * labels[:, None] * envelope * tone(hertz, 8000)
    metric = TokenConcentration(top_k=1, tokenizer="kmeans", sample_rate=8000, evidence="held-out")
    metric.update(clips, labels)
    summary = metric.summary()
    assert (summary.grid.shape, divmod(summary.grid.argmax().item(), 8)) == ((16, 8), (band, step))
    place = f"{hertz - 125}-{hertz + 125} Hz, {12.5 * step:.0f}-{12.5 * (step + 1):.0f}% of the clip"
    assert summary.places[summary.top_positions[1]] == place

    ax = summary.plot_grid()[1]
    (discs,), (background,) = ax.collections, ax.images
    assert discs.get_offsets()[discs.get_sizes().argmax()].tolist() == [12.5 * (step + 0.5), hertz]
    assert (background.origin, list(background.get_extent())) == ("lower", [0, 100, 0, 4000])
    halves = torch.stack([spectrogram_images(clip, 8000) for clip in clips]).mean(0).flip(1).flatten(0, 1)
    np.testing.assert_allclose(background.get_array(), halves.view(128, 4, 32, 8).mean((1, 3)), atol=2e-3)


def test_a_file_is_resampled_without_aliasing(tmp_path):
    time = np.arange(22050) / 44100
    soundfile.write(tmp_path / "a.wav", sum(np.sin(2 * np.pi * f * time) for f in (500, 7000)) / 2, 44100, "FLOAT")
    np.testing.assert_allclose(
        load_clips(split_batch(tmp_path / "a.wav", "clip"), image_format(8000), CPU)[0][50:-50],
        tone(500)[50:-50] / 2,
        atol=2e-3,
    )


def test_a_users_tokenizer():
    metric = TokenConcentration(top_k=1, tokenizer=lambda x: (x[:, None, ::100] > 0).long())
    clips, labels = noise(40, 300), torch.arange(40) % 2
    clips[:, 100] = labels - 0.5
    metric.update(clips, labels)
    assert metric.summary().top_positions == {0: "2", 1: "2"}
    with pytest.raises(ValueError, match=r"from 3 to 4 steps.*`time_bins`"):
        metric.update([noise(300), noise(400)], [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "kmeans"}, "`sample_rate` must be given"),
        ({"tokenizer": "titok", "sample_rate": 8000}, "`tokenizer` must be one of"),
        ({"tokenizer": "titok-l32", "sample_rate": 8000, "top_k": 65}, "only 64 positions"),
        ({"sample_rate": 8000}, "need a `tokenizer`"),
        ({"tokenizer": "kmeans", "sample_rate": 8000, "time_bins": 8}, "takes no `time_bins`"),
        ({"tokenizer": "facebook/encodec_24khz", "dtype": torch.float16}, "TiTok and One-D-Piece only"),
        ({"evidence": "heldout"}, "`evidence` must be one of"),
        ({"time_bins": 10**9}, "`time_bins` must be an integer from 1 to 10000"),
        ({"codebooks": 0}, "`codebooks` must be an integer"),
        ({"time_bins": 8, "codebooks": 2, "top_k": 40}, "only 16 positions"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TokenConcentration(**options)


def test_fsdd_speakers_are_told_apart(data):
    files = sorted((data / "fsdd/recordings").glob("*_[0-9].wav"))
    speakers = np.unique([file.name.split("_")[1] for file in files], return_inverse=True)[1]
    metric = TokenConcentration(tokenizer="kmeans", sample_rate=8000)
    metric.update(files, speakers)
    summary = metric.summary(permutations=4)
    assert summary.accuracy > 0.9
    assert summary.concentration > summary.baseline + 0.1
    # Real tokens as the controls: the speaker holds on unseen clips, and the parity of a take's number does not.
    assert 0.7 < summary.held_out.interval[0] < summary.held_out.interval[1] < 0.85
    metric.reset()
    metric.update(files[:300], [int(file.stem[-1]) % 2 for file in files[:300]])
    assert np.isnan(metric.summary().held_out.concentration)
