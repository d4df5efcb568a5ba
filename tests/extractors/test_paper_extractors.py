"""AST, ATST-Frame and BYOL-A against the authors' outputs, on seeded checkpoints in the official layouts."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from seeded import clip, known, noise, seeded_weights
from toys import load, tokens_of

from earmetrics import AudioBERTScore, Helicality, notes
from earmetrics.functional import audio_bert_score, bert_score

KNOWN = known("audio-extractors")
NAMES = {"ast": "ast", "atst_frame": "atst-frame", "byola_v2": "byol-a"}
AST_SAMPLES = 400 + 1023 * 160  # The authors' code reads no further.


def save(name, weights, path):
    torch.save({"state_dict": weights, "learning_rate": np.float64(1e-4)} if name == "atst_frame" else weights, path)
    return path


def as_authors_order(name, tokens):
    return tokens.unflatten(0, (101, 12)).transpose(0, 1).flatten(0, 1) if name == "ast" else tokens


def as_layer(key):
    return int(key) if key.isdigit() else key


def picked(tokens, answers, dims):
    rows = tokens[answers["token_indices"]]
    return rows[:, :8], rows[:, dims], rows.norm(dim=1)


@pytest.fixture(scope="module", params=NAMES)
def network(request, tmp_path_factory):
    name = request.param
    weights = seeded_weights(KNOWN["extractors"][name]["shapes"])
    path = save(name, weights, tmp_path_factory.mktemp(name) / "weights.pth")
    layers = list(map(as_layer, KNOWN["extractors"][name]["layers"]))
    clips = {key: clip(key)[: AST_SAMPLES if name == "ast" else None] for key in KNOWN["waveform_checks"]}
    embedded = dict(zip(clips, tokens_of(load(NAMES[name], path), list(clips.values()), layers), strict=True))
    yield name, weights, path, embedded
    path.unlink()


def test_tokens(network):
    name, _, _, embedded = network
    expected = KNOWN["extractors"][name]
    for key, answers in expected["clips"].items():
        for layer, values in answers["layers"].items():
            tokens = as_authors_order(name, embedded[key][as_layer(layer)])
            assert len(tokens) == answers["tokens"]
            first, spread, norm = picked(tokens, answers, expected["layers"][layer]["spread_dims"])
            tolerance = KNOWN["tolerance"]["embeddings"][name][layer]
            np.testing.assert_allclose(first, values["first8"], rtol=0, atol=tolerance)
            np.testing.assert_allclose(spread, values["spread8"], rtol=0, atol=tolerance)
            np.testing.assert_allclose(norm, values["norm"], rtol=1e-4)


def test_scores_under_both_arithmetics(network):
    name, _, _, embedded = network
    for pair, layers in KNOWN["extractors"][name]["scores"].items():
        for layer, settings in layers.items():
            tokens = [embedded[KNOWN["pairs"][pair][side]][as_layer(layer)] for side in ("generated", "reference")]
            for setting, expected in settings.items():
                options = KNOWN["settings"][setting]
                assert bert_score(*tokens, **options) == pytest.approx(expected["float64"], abs=1e-4)
                tolerance = 1e-3 if expected.get("underflow") else 1e-4
                scores = bert_score(*tokens, **options, arithmetic="reference")
                assert scores == pytest.approx(expected["float32"], abs=tolerance)


def test_presets_through_the_metric(network):
    name, _, path, _ = network
    layer, setting = {"ast": ("13", "p106_lam-3.5"), "atst_frame": ("10", "max_only")}.get(name, ("global", "max_only"))
    metric = AudioBERTScore(extractor=NAMES[name], weights=path, score_padding=True)
    metric.update(clip("tone_3p3s"), clip("chirp_2s"))
    expected = KNOWN["extractors"][name]["scores"]["short"][layer][setting]["float64"][2]
    assert metric.compute() == pytest.approx(expected, abs=1e-4)


def test_helicality_reads_every_layer(network):
    name, _, path, _ = network
    metric = Helicality(NAMES[name], weights=path)
    metric.update(notes.additive(range(60, 72), sample_rate=16000)[:, :4000], range(60, 72))
    summary = metric.summary()
    assert summary.layers[-1] == {"ast": 13, "atst_frame": 12, "byola_v2": "concat"}[name]
    assert (summary.score > 1 / 3).all()


def test_layer_norm_epsilon_and_chunking(network, tmp_path, monkeypatch):
    name, weights, path, _ = network
    if name == "byola_v2":  # It has no layer norm. Chunks, which the authors do not use, must leave no seam.
        extractor, audio = load("byol-a", path), noise(16000 * 45)
        chunked = tokens_of(extractor, [audio], ["concat"])
        monkeypatch.setattr("earmetrics.extractors.byol_a._CHUNK_TOKENS", 10**6)
        torch.testing.assert_close(chunked, tokens_of(extractor, [audio], ["concat"]), atol=1e-4, rtol=1e-5)
        return
    small = re.compile("patch_embed|pos_embed|cls_token|dist_token|attn.proj|mlp.fc2")
    scaled = save(name, {k: v / 256 if small.search(k) else v for k, v in weights.items()}, tmp_path / "small.pth")
    probe = KNOWN["extractors"][name]["eps_probe"]
    (tokens,) = tokens_of(load(NAMES[name], scaled), [clip(probe["clip"])], [int(probe["layer"])])[0].values()
    scaled.unlink()
    first = picked(as_authors_order(name, tokens), KNOWN["extractors"][name]["clips"][probe["clip"]], [0])[0]
    np.testing.assert_allclose(first, probe["first8"], rtol=0, atol=KNOWN["tolerance"]["eps_probe"])


def test_ast_folder_matches_transformers(toy_ast, tmp_path):
    from transformers import ASTFeatureExtractor, ASTModel

    model, audio = ASTModel.from_pretrained(toy_ast, layer_norm_eps=1e-6).eval(), clip("tone_3p3s")
    with torch.no_grad():
        inputs = ASTFeatureExtractor()(audio.numpy(), sampling_rate=16000, return_tensors="pt")
        expected = model(**inputs).last_hidden_state[0, 2:]
    # The second folder has the names of transformers' modules, which need not be those of its files.
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    model.config.save_pretrained(tmp_path)
    for extractor in (load("ast", toy_ast), load(toy_ast), load("ast", tmp_path)):
        tokens = tokens_of(extractor, [audio], [3])[0][3]
        torch.testing.assert_close(as_authors_order("ast", tokens), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("frames", [1024, 1025, 1026, 1027, 2026, 2027, 3500])
def test_ast_covers_a_long_clip_once(toy_ast, frames):
    extractor, audio = load("ast", toy_ast), noise(400 + (frames - 1) * 160)
    tokens = tokens_of(extractor, [audio], [1])[0][1]
    assert len(tokens) == 12 * (101 if frames == 1024 else -((16 - frames) // 10) + 1)
    window = 400 + 1015 * 160
    torch.testing.assert_close(tokens[:1212], tokens_of(extractor, [audio[:window]], [1])[0][1])
    if frames > 1024:
        torch.testing.assert_close(tokens[-12:], tokens_of(extractor, [audio[-window:]], [1])[0][1][-12:])


def test_an_ast_folder_gets_asts_preset(toy_ast):
    pair = clip("chirp_2s"), clip("tone_3p3s")
    assert audio_bert_score(*pair, extractor=toy_ast) == audio_bert_score(*pair, weights=toy_ast, layer=3)


def test_ast_can_leave_padding_out(toy_ast):
    assert len(tokens_of(load("ast", toy_ast, score_padding=False), [noise(80000)], [1])[0][1]) == 12 * 49
    pair = clip("chirp_2s"), clip("tone_3p3s")
    padded, real = (audio_bert_score(*pair, extractor=toy_ast, score_padding=flag).f1 for flag in (True, False))
    assert padded > real


def test_atst_token_counts(network):
    name, _, path, _ = network
    if name == "atst_frame":
        extractor = load("atst-frame", path)
        for samples, count in KNOWN["extractors"][name]["tokens_by_sample_count"].items():
            if isinstance(count, int):
                assert len(tokens_of(extractor, [noise(int(samples))], [1])[0][1]) == count
