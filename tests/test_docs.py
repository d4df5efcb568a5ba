"""Runs the examples in the docstrings, the README and the manual."""

import doctest
import importlib
import pkgutil
import re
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


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS) for name in MODULES]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.fixture(scope="module")
def twelve_block_ast(tmp_path_factory):
    from transformers import ASTConfig, ASTModel

    folder = tmp_path_factory.mktemp("ast")
    ASTModel(ASTConfig(hidden_size=16, num_attention_heads=1, intermediate_size=16)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch, twelve_block_ast):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ast, "download", lambda: twelve_block_ast)
    random_score(0, 700).dump_midi("song.mid")
    rows = ["generated,reference,system,rating"]
    for k in range(10):
        soundfile.write(f"r{k // 2}.wav", noise(8000, seed=k // 2).numpy(), 16000)
        soundfile.write(f"g{k}.wav", (noise(8000, seed=k // 2) + k % 2 * noise(8000, seed=50)).numpy(), 16000)
        rows.append(f"g{k},r{k // 2},{k % 2},{4 - k % 2}")
    Path("ratings.csv").write_text("\n".join(rows))
    namespace = {"__name__": "example"}
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for block in blocks:
        exec(compile(block, str(page), "exec"), namespace)
    assert len(namespace) > 2


def test_the_readmes_module_validates(monkeypatch, twelve_block_ast):
    import lightning
    import torch

    monkeypatch.setattr(ast, "download", lambda: twelve_block_ast)
    namespace, clips, lengths = {}, noise(2, 22050), torch.tensor([22050, 9000])
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1], namespace)
    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(clips, clips, lengths))
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(namespace["Generator"](torch.nn.Identity()), batches, verbose=False)
    expected = earmetrics.AudioBERTScore(sample_rate=44100)(clips, [clips[0], clips[1, :9000]]).item()
    assert logged == pytest.approx({"audio_bert_score": expected})
