import hashlib
import http.server
import json
import os
import re
import shutil
import threading

import pytest
import torch
import transformers
from seeded import noise
from toys import load, save_speech_model, tokens_of

from earmetrics import AudioBERTScore
from earmetrics._networks import checkpoints
from earmetrics.checks import WeightsError
from earmetrics.functional import audio_bert_score


def test_a_failed_download_names_the_option(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    metric = AudioBERTScore()
    with pytest.raises(WeightsError, match=r"MIT/ast.*403.*`weights=`.*cochlea"):
        metric.update(noise(16000), noise(16000))
    assert metric.compute().isnan()


def test_the_hub_file_is_checked(monkeypatch, toy_ast):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *args, **kwargs: toy_ast)
    with pytest.raises(WeightsError, match="SHA-256"):
        load("ast")
    digest = hashlib.sha256((toy_ast / "model.safetensors").read_bytes()).hexdigest()
    assert checkpoints.from_hub("any/name", sha256=digest) == toy_ast


def test_a_download_that_fails_its_check_is_not_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    source = tmp_path / "source"
    source.write_bytes(b"weights")
    with pytest.raises(WeightsError, match=r"invalid hash.*`weights=`"):
        checkpoints.from_url(source.as_uri(), "model.ckpt", "0" * 64)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    path = checkpoints.from_url(source.as_uri(), "model.ckpt", hashlib.sha256(b"weights").hexdigest())
    assert path.read_bytes() == b"weights"


def test_code_in_a_checkpoint_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"module.v.cls_token": Payload()}, tmp_path / "model.pth")
    with pytest.raises(WeightsError, match="plain tensors"):
        load("ast", tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_wrong_weights_are_named(tmp_path, toy_speech):
    with pytest.raises(WeightsError, match=re.escape(str(toy_speech))):
        load("ast", toy_speech)
    with pytest.raises(WeightsError, match="holds no whole model"):
        load("ast", tmp_path)
    with pytest.raises(FileNotFoundError, match="`weights=`"):
        AudioBERTScore(weights=tmp_path / "absent.pth")
    with pytest.raises(ValueError, match=r"licence.*`weights=`"):
        AudioBERTScore("byol-a")


def test_a_checkpoint_saved_again_is_loaded_again(tmp_path, toy_speech):
    folder, pair = shutil.copytree(toy_speech, tmp_path / "model"), (noise(4000, seed=1), noise(4000, seed=2))
    before = audio_bert_score(*pair, extractor=folder).f1
    save_speech_model(folder, "Wav2Vec2", conv_bias=True)
    assert audio_bert_score(*pair, extractor=folder).f1 != before


def test_the_same_weights_score_alike_by_name_and_by_folder(toy_ast, monkeypatch):
    pair, name = (noise(8000), noise(8000, seed=1).cumsum(0) / 50), "openai/whisper-tiny"
    folder = checkpoints.from_hub(name)
    expected = audio_bert_score(*pair, extractor=name, layer=4)
    for options in (
        {"extractor": name},
        {"extractor": folder},
        {"extractor": "openai/whisper-base", "weights": folder},
    ):
        assert audio_bert_score(*pair, **options) == expected
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *args, **kwargs: toy_ast)
    expected = audio_bert_score(*pair, extractor=toy_ast, layer=3, lam=-3.5)
    for options in ({"extractor": "someone/fine-tuned-ast"}, {"extractor": toy_ast}, {"weights": toy_ast}):
        assert audio_bert_score(*pair, **options) == expected


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_a_processors_nested_settings_are_read(tmp_path, family):
    folder, pair = save_speech_model(tmp_path / "a", family, feat_extract_norm="layer", conv_bias=True), noise(2, 4000)
    settings = json.loads((folder / "preprocessor_config.json").read_text()) | {"do_normalize": False}
    flat, nested = (shutil.copytree(folder, tmp_path / name) for name in "bc")
    (flat / "preprocessor_config.json").write_text(json.dumps(settings))
    (nested / "preprocessor_config.json").unlink()
    (nested / "processor_config.json").write_text(json.dumps({"feature_extractor": settings}))
    scores = [audio_bert_score(*pair, extractor=path).f1 for path in (nested, flat, folder)]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("settings", [{"do_normalize": False}, {"mean": -3, "std": 2}, {"sampling_rate": 32000}])
def test_asts_preprocessing_is_honoured(toy_ast, tmp_path, settings):
    folder, audio = shutil.copytree(toy_ast, tmp_path / "ast"), noise(30000)
    preprocess = transformers.ASTFeatureExtractor(**settings)
    preprocess.save_pretrained(folder)
    inputs = preprocess(audio.numpy(), sampling_rate=preprocess.sampling_rate, return_tensors="pt")
    expected = transformers.ASTModel.from_pretrained(folder, layer_norm_eps=1e-6).eval()(**inputs).last_hidden_state
    extractor = load(folder, score_padding=True)
    tokens = tokens_of(extractor, [audio], [3])[0][3].unflatten(0, (101, 12)).transpose(0, 1).flatten(0, 1)
    torch.testing.assert_close(tokens, expected[0, 2:], atol=2e-3, rtol=0)
    assert extractor.audio_format.sample_rate == preprocess.sampling_rate


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    return folder


def test_another_activation_in_ast_is_refused(toy_ast, tmp_path):
    with pytest.raises(WeightsError, match="hidden_act='relu'"):
        load(edit_config(shutil.copytree(toy_ast, tmp_path / "ast"), hidden_act="relu"))


def test_remote_code_is_never_offered(toy_speech, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("It asked."))
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    with pytest.raises(WeightsError, match=r"architecture 'own'.* is not supported"):
        load(edit_config(shutil.copytree(toy_speech, tmp_path / "own"), model_type="own", auto_map=classes))


@pytest.mark.parametrize("kind", ["mimi", "speecht5"])
def test_an_unsupported_architecture_gets_one_error(tmp_path, kind):
    if kind == "mimi":
        sizes = {"hidden_size": 16, "num_filters": 2, "num_hidden_layers": 1, "intermediate_size": 16}
        sizes |= {"upsample_groups": 16, "codebook_size": 4, "num_quantizers": 2}
        parts = transformers.MimiModel(transformers.MimiConfig(**sizes)), transformers.EncodecFeatureExtractor()
    else:
        config = transformers.SpeechT5Config(hidden_size=48, encoder_layers=1, decoder_layers=1, conv_dim=[8] * 7)
        parts = transformers.SpeechT5ForSpeechToText(config), transformers.SpeechT5FeatureExtractor()
    for part in parts:
        part.save_pretrained(tmp_path)
    with pytest.raises(WeightsError, match=f"architecture '{kind}'.* is not supported.*`Probe`"):
        load(tmp_path)


def test_an_adapters_tokens_cover_a_long_clip_once(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.Wav2Vec2BertModel(transformers.Wav2Vec2BertConfig(**sizes, add_adapter=True)).save_pretrained(tmp_path)
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(tmp_path)
    extractor, audio = load(tmp_path), noise(16000 * 40)
    whole, last = tokens_of(extractor, [audio, audio[-480000:]], ())
    assert [len(tokens) for tokens in whole.values()] == pytest.approx([40 * 50, 40 * 25], abs=1)
    torch.testing.assert_close(whole[2][-250:], last[2][-250:])
    assert (extractor.step_at(1), extractor.step_at(2)) == (0.02, 0.04)


def test_a_download_that_was_cut_is_not_kept(monkeypatch, tmp_path):
    class Cut(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"half")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Cut) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(WeightsError, match=r"only 4 out of 1000 bytes.*`weights=`"):
            checkpoints.from_url(f"http://127.0.0.1:{server.server_port}/model", "model.ckpt")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_missing_shard_is_no_shallower_model(toy_speech, tmp_path):
    folder = shutil.copytree(toy_speech, tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    with pytest.raises(WeightsError, match="no whole model"):
        load(folder)


@pytest.mark.parametrize("cause", ["Access to model a/b is restricted", "Repository Not Found", "offline mode"])
def test_a_failed_download_keeps_its_cause(monkeypatch, cause):
    def refuse(*args, **kwargs):
        raise OSError("Check your connection.") from OSError(f"Client Error. (Request ID: 1)\n\n{cause}")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(WeightsError, match=cause):
        load("a/b")


def test_an_endless_timeout_reaches_the_hubs_client_as_one_that_it_can_wait_for(monkeypatch, toy_speech):
    import select

    from huggingface_hub import constants

    def download(*_, etag_timeout, **__):
        poll = select.poll()
        poll.register(file)
        assert all(poll.poll(1000 * seconds) for seconds in (etag_timeout, constants.HF_HUB_ETAG_TIMEOUT))
        return toy_speech

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 15 * 10**8)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with open(__file__) as file:
        assert checkpoints.from_hub("some/model") == toy_speech
    assert constants.HF_HUB_ETAG_TIMEOUT == 15 * 10**8
