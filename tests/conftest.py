import os
from pathlib import Path

import matplotlib
import pytest
import torch

matplotlib.use("Agg")
# The tests' peers download through transformers, where a timeout of weeks overflows a system call.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 10**6))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets; docs/reproducing.md gives its layout."""
    if "EARMETRICS_DATA" not in os.environ:
        pytest.skip("EARMETRICS_DATA is not set")
    return Path(os.environ["EARMETRICS_DATA"])


@pytest.fixture(scope="session")
def toy_ast(tmp_path_factory):
    """A folder with a two-block AST, saved by transformers."""
    from transformers import ASTConfig, ASTForAudioClassification

    folder = tmp_path_factory.mktemp("ast")
    torch.manual_seed(0)
    config = ASTConfig(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64, initializer_range=0.2
    )
    model = ASTForAudioClassification(config)
    for name, parameter in model.named_parameters():
        if "embeddings" in name or name.endswith("bias"):
            parameter.data.normal_(std=0.2)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_speech(tmp_path_factory):
    """A folder with a small wav2vec 2.0."""
    from toys import save_speech_model

    return save_speech_model(tmp_path_factory.mktemp("wav2vec2"), "Wav2Vec2")


@pytest.fixture(scope="session")
def toy_whisper(tmp_path_factory):
    from transformers import WhisperConfig, WhisperModel

    sizes = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    folder = tmp_path_factory.mktemp("whisper")
    WhisperModel(WhisperConfig(d_model=16, encoder_ffn_dim=32, decoder_ffn_dim=32, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture
def embedded(monkeypatch):
    """The lengths of all clips that go through any network during the test."""
    from earmetrics import clear_cache
    from earmetrics.extractors import embedding

    clear_cache()
    lengths, batches = [], embedding.batches

    def counting(clips, *options):
        lengths.extend(clip.length for clip in clips)
        return batches(clips, *options)

    for module in ("extractors.embedding", "metrics.helicality"):
        monkeypatch.setattr(f"earmetrics.{module}.batches", counting)
    return lengths
