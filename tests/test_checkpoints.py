import hashlib
import os
import re
import shutil

import pytest
import torch
from seeded import noise
from toys import load, save_speech_model

from earmetrics import AudioBERTScore
from earmetrics.checks import WeightsError
from earmetrics.extractors import checkpoints
from earmetrics.functional import audio_bert_score


def test_a_failed_download_names_the_option(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    metric = AudioBERTScore()
    with pytest.raises(WeightsError, match=r"MIT/ast.*403.*`weights=`"):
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
    with pytest.raises(WeightsError, match="holds no model"):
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
