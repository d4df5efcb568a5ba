"""Runs the examples in the docstrings, the README and the manual."""

import doctest
import importlib
import pkgutil
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
import soundfile
from scores import random_score
from seeded import noise

import earmetrics
from earmetrics.extractors import ast

ROOT = Path(__file__).parent.parent
MODULES = [m.name for m in pkgutil.walk_packages(earmetrics.__path__, "earmetrics.") if "__main__" not in m.name]
PAGES = [page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")] if "```python" in page.read_text("utf-8")]
_TOPICS = ("audio-bertscore", "encoding-length", "encoding-throughput", "helicality", "listeners")
_FIRST_PAGES = ["README.md", *(f"docs/{topic}.md" for topic in (*_TOPICS, "token-concentration", "training-loops"))]
RELEASED_PAGES = [
    *(f"942eefd:{page}" for page in _FIRST_PAGES),
    *(f"760923b:{page}" for page in (*_FIRST_PAGES, "docs/cochlea.md", "docs/comparing.md", "docs/distances.md")),
]


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS) for name in MODULES]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.fixture(scope="module")
def twelve_block_ast(tmp_path_factory):
    from transformers import ASTConfig, ASTModel

    folder = tmp_path_factory.mktemp("ast")
    ASTModel(ASTConfig(hidden_size=16, num_attention_heads=1, intermediate_size=16)).save_pretrained(folder)
    return folder


def released(name):
    done = subprocess.run(["git", "show", name], cwd=ROOT, capture_output=True, encoding="utf-8")
    return pytest.skip("the release's commit is not in this copy") if done.returncode else done.stdout


@pytest.mark.parametrize(
    "page",
    [
        *(pytest.param(partial(page.read_text, "utf-8"), id=page.name) for page in PAGES),
        *(pytest.param(partial(released, name), id=name) for name in RELEASED_PAGES),
    ],
)
def test_pages(page, tmp_path, monkeypatch, twelve_block_ast):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ast, "download", lambda: twelve_block_ast)
    random_score(0, 700).dump_midi("song.mid")
    rows = ["generated,reference,system,rating"]
    for k in range(10):
        soundfile.write(f"r{k // 2}.wav", noise(8000, seed=k // 2).numpy(), 16000)
        soundfile.write(f"g{k}.wav", (noise(8000, seed=k // 2) + k % 2 * noise(8000, seed=50)).numpy(), 16000)
        rows.append(f"g{k},r{k // 2},{k % 2},{4 - k % 2}")
        for folder, side in (("ours", "g"), ("theirs", "g"), ("references", "r")) if k < 5 else ():
            Path(folder).mkdir(exist_ok=True)
            soundfile.write(f"{folder}/{k}.wav", noise(8000, seed=k + 9 * (side == "g")).numpy(), 16000)
    Path("ratings.csv").write_text("\n".join(rows))
    namespace = {"__name__": "example"}
    blocks = re.findall(r"```python\n(.*?)```", page(), re.DOTALL)
    for block in blocks:
        exec(compile(block, "example", "exec"), namespace)
    assert len(namespace) > 2


def test_the_readmes_module_validates_ragged_batches_with_no_download(monkeypatch):
    import lightning
    import torch

    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It downloaded."))
    namespace, preds, target, lengths = {}, noise(2, 22050, seed=1).cumsum(1) / 50, noise(2, 22050), [22050, 9000]
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1], namespace)
    clips = torch.utils.data.TensorDataset(preds, target, torch.tensor(lengths), torch.arange(2))
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(
        namespace["Codec"](torch.nn.Identity()), torch.utils.data.DataLoader(clips, 2), verbose=False
    )
    real = ([clip[:length] for clip, length in zip(side, lengths, strict=True)] for side in (preds, target))
    assert logged == pytest.approx(
        {"audio_bert_score": earmetrics.AudioBERTScore("cochlea", sample_rate=44100)(*real).item()}
    )
