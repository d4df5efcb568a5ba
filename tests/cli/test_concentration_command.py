import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from concentration.toy_codecs import toy_encodec
from seeded import noise

from earmetrics import TokenConcentration
from earmetrics.cli import main

LABELS = ["hiss", "rumblé"] * 15


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    rows = ["name;fold;kind"]
    for k, label in enumerate(LABELS):
        clip = noise(2000 + 100 * (k % 3), seed=k)
        soundfile.write(f"in/{k:02}.wav", (clip.cumsum(0) / 20 if k % 2 else clip).numpy(), 8000, "FLOAT")
        rows.append(f"{k:02};{k // 16};{label}")
    Path("labels.csv").write_bytes("\r\n".join(rows).encode("cp1252"))
    return sorted(Path("in").iterdir())


def run(*options):
    table = ["--labels", "labels.csv", "--file-column", "name", "--label-column", "kind", "--labels-encoding", "cp1252"]
    return main(["concentration", "in", "--output", "out", "--device", "cpu", *table, *options])


def saved():
    return json.loads(Path("out/result.json").read_text())


def summary_of(files, **options):
    metric = TokenConcentration(sample_rate=8000, **options)
    metric.update(files, LABELS)
    return metric.summary()


def test_a_table_gives_both_shares_and_the_heat_maps(files, capsys):
    soundfile.write("in/unlisted.wav", np.zeros(2000), 4000)
    assert run("--seed", "5") == 0
    result, expected, output = saved(), summary_of(files, tokenizer="kmeans", seed=5), capsys.readouterr()
    assert (result["classes"], result["clips"]) == (LABELS[:2], 30)
    assert (result["concentration"], result["grid"]) == (expected.concentration, expected.grid.tolist())
    held_out = expected.held_out
    assert (result["held_out"]["concentration"], *result["held_out"]["interval"]) == (
        held_out.concentration,
        *held_out.interval,
    )
    assert "{:.3f} [{:.3f}, {:.3f}]".format(held_out.concentration, *held_out.interval) in output.out
    assert f"{expected.concentration:.3f}" in output.out
    assert expected.places[expected.top_positions["hiss"]] in output.out
    assert "not used: 1 of the files, such as in/unlisted.wav" in output.err.replace("\\", "/")
    assert {file.stem for file in Path("out").glob("*.png")} == {"curve", "classes", "grid", "grid-held-out"}


def test_a_label_that_cannot_be_learnt(files, capsys):
    assert run("--label-column", "fold", "--no-plots") == 0
    assert "nothing learnt" in capsys.readouterr().out
    assert (saved()["held_out"]["concentration"], saved()["held_out"]["interval"]) == (None, [None, None])


def test_a_codecs_folder(files, capsys):
    codec = toy_encodec()
    codec.save_pretrained("codec")
    assert run("--tokenizer", "codec", "--codebooks", "9") == 2
    assert capsys.readouterr().err.count("has only 4") == 1
    assert run("--tokenizer", "codec", "--codebooks", "3", "--no-plots") == 0
    expected = summary_of(files, tokenizer=codec, time_bins=32, codebooks=3)
    np.testing.assert_allclose(saved()["grid"], expected.grid, atol=1e-6)
    assert (saved()["settings"]["time_bins"], len(saved()["settings"]["weights_sha256"])) == (32, 64)


def test_tokenizers_are_compared_on_the_clips_that_all_take(files, capsys):
    codec = toy_encodec()
    codec.save_pretrained("codec")
    soundfile.write("in/short.wav", noise(100).numpy(), 8000)  # Under k-means' window.
    Path("labels.csv").write_bytes(Path("labels.csv").read_bytes() + b"\r\nshort;0;hiss")
    assert run("--tokenizers", "my/codec=codec", "kmeans", "--codebooks", "3", "--permutations", "1") == 1
    result, output = saved(), capsys.readouterr()
    assert (result["clips"], [Path(file).name for file in result["left_out"]]) == (30, ["short.wav"])
    alone = summary_of(files, tokenizer=codec, time_bins=32, codebooks=3), summary_of(files, tokenizer="kmeans")
    for row, expected in zip(result["tokenizers"], alone, strict=True):
        assert row["concentration"] == pytest.approx(expected.concentration)
        (line,) = (line for line in output.out.splitlines() if line.startswith(row["tokenizer"]))
        assert f"40 of {len(expected.positions)}" in line
        assert f"{expected.concentration:.3f}" in line
    assert "same number of positions" in output.out
    assert output.err.count("short.wav") == 1
    assert [file.name for file in Path("out").glob("*.png")] == ["curve.png"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels-encoding", "utf-8"], "(--labels-encoding)"),
        (["--file-column", "path"], "--file-column"),
        (["--label-column", "mood"], "['fold', 'kind']"),
        (["--time-bins", "8"], "takes no `time_bins`"),
        (["--tokenizers", "kmeans", "titok-b64", "--codebooks", "2"], "takes no `time_bins`"),
        (["--tokenizers", "kmeans", "titok-b64", "--weights", "."], "NAME=WEIGHTS"),
        (["--seed", "-1"], "`seed` must be"),
    ],
)
def test_errors_name_the_option(files, capsys, options, message):
    assert run(*options) == 2
    assert message in capsys.readouterr().err


def test_a_tables_options_need_the_table(files, capsys):
    assert main(["concentration", "in", "--label-column", "kind"]) == 2
    assert "need --labels" in capsys.readouterr().err
