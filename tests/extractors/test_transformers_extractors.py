"""Our extractors against transformers' own models, run one clip at a time."""

import pytest
import torch
import transformers
from seeded import clip, noise
from toys import load, pooled, save_musicgen, save_speech_model, tokens_of

from earmetrics.checks import WeightsError
from earmetrics.functional import audio_bert_score

REAL = ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"]


def transformers_layers(name, audio):
    """Every block's output, then the model's own."""
    model = transformers.AutoModel.from_pretrained(name).eval()
    model = model.encoder if "whisper" in str(name) else model
    outputs = []
    for block in getattr(model, "encoder", model).layers:
        block.register_forward_hook(lambda _, __, out: outputs.append(out[0] if isinstance(out, tuple) else out))
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(name)
    with torch.no_grad():
        final = model(**preprocess(audio.numpy(), sampling_rate=16000, return_tensors="pt")).last_hidden_state
    return [state[0, : -(-len(audio) // 320)] for state in [*outputs, final]]


def assert_matches_transformers(name, clips):
    extractor = load(name)
    for audio, layers, means in zip(clips, tokens_of(extractor, clips, ()), pooled(extractor, clips), strict=True):
        expected = transformers_layers(name, audio)
        assert list(layers) == list(range(1, len(layers) + 1))
        for number, tokens in layers.items():
            tolerance = {"atol": 5e-4 * expected[number - 1].abs().max().item(), "rtol": 0}
            torch.testing.assert_close(tokens, expected[number - 1], **tolerance)
            torch.testing.assert_close(means[number - 1], expected[number - 1].mean(0), **tolerance)
        torch.testing.assert_close(tokens, expected[-1], **tolerance)
        torch.testing.assert_close(tokens_of(extractor, [audio], [2])[0][2], layers[2], **tolerance)


@pytest.mark.parametrize("name", REAL)
def test_real_weights(name):
    assert_matches_transformers(name, [clip("tone_3p3s"), clip("rise_10s")[:130001], noise(450)])


@pytest.mark.parametrize("samples", [478000, 480000])
def test_whisper_near_a_full_window(samples):
    assert_matches_transformers(REAL[0], [noise(samples)])


@pytest.mark.parametrize("name", REAL)
def test_bfloat16_stays_close_on_real_weights_and_speech(name, data):
    folders = sorted((data / "codec-mushra").glob("stim_*"))[:4]
    pairs = [folder / "lyra_32.flac" for folder in folders], [folder / "ref.flac" for folder in folders]
    exact, rounded = (audio_bert_score(*pairs, extractor=name, dtype=d).f1 for d in (torch.float32, torch.bfloat16))
    assert 0 < (exact - rounded).abs().max() < 3e-3


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Wav2Vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}),
        ("Wav2Vec2", {"conv_bias": True}),
        ("Wav2Vec2", {"hidden_act": "relu"}),
        ("Hubert", {"feat_proj_layer_norm": False}),
        ("WavLM", {}),
        ("WavLM", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("Data2VecAudio", {}),
        ("Wav2Vec2Conformer", {}),
    ],
)
def test_other_architectures(tmp_path, family, options):
    assert_matches_transformers(save_speech_model(tmp_path, family, **options), [clip("chirp_2s"), noise(5000)])


def test_a_long_clip_is_covered_once(toy_speech):
    extractor, audio = load(toy_speech), noise(16000 * 70)
    tokens = tokens_of(extractor, [audio], [1])[0][1]
    assert len(tokens) == 2 * 1499 + 500
    torch.testing.assert_close(tokens[-500:], tokens_of(extractor, [audio[-480000:]], [1])[0][1][-500:])


def test_missing_tensors_are_never_filled_at_random(tmp_path):
    from safetensors.torch import load_file, save_file

    for family in ("WavLM", "Wav2Vec2"):
        file = save_speech_model(tmp_path / family, family) / "model.safetensors"
        tensors = {k: v.clone() for k, v in load_file(file).items() if "layers.1.attention.q_proj" not in k}
        save_file(tensors, file, {"format": "pt"})
        with pytest.raises(WeightsError, match=r"q_proj.*`weights=`"):
            load(file.parent)


def test_musicgen_matches_its_full_forward_pass_and_follows_the_audio(tmp_path):
    model = save_musicgen(tmp_path)
    time = torch.arange(16000) / 32000
    clips = [torch.sin(2 * torch.pi * hertz * time) for hertz in (131, 440)]
    results = {}
    for prompt in (True, False):
        results[prompt] = tokens_of(load("facebook/musicgen-small", tmp_path, empty_prompt=prompt), clips, ())
    one = torch.ones(1, 1, dtype=torch.long)
    for audio, layers in zip(clips, results[True], strict=True):
        with torch.no_grad():
            output = model(input_values=audio[None, None], input_ids=one, attention_mask=one, output_hidden_states=True)
        for ours, theirs in ((1, 1), (2, 2), (4, 3)):
            torch.testing.assert_close(layers[ours], output.decoder_hidden_states[theirs][0], atol=1e-4, rtol=1e-4)
    for layer in range(1, 5):
        assert (results[True][0][layer].mean(0) - results[True][1][layer].mean(0)).abs().max() > 1e-2
        assert (results[True][0][layer] - results[False][0][layer]).abs().max() > 1e-2
    scores = audio_bert_score([clips[0], clips[0]], clips, extractor=tmp_path).f1
    assert scores[0] == pytest.approx(1)
    assert scores[1] < 0.99
