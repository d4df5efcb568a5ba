import csv
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from scores import random_score
from seeded import noise
from toys import save_official_layout

import earmetrics
from earmetrics import Helicality, TokenConcentration, notes
from earmetrics.cli import main
from earmetrics.functional import audio_bert_score


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, samples, rate=16000, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, np.asarray(samples), rate, **options)
        return tmp_path / name

    return write


@pytest.fixture
def score(toy_speech):
    return lambda *arguments: main(["score", *arguments, "--extractor", str(toy_speech), "--device", "cpu"])


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_folders_of_any_format(write, score, toy_speech, tmp_path):
    forms = {"a.WAV": (44100, 2, "PCM_24"), "b.flac": (8000, 1, None), "sub/c.1.ogg": (48000, 6, None)}
    forms |= {"d.mp3": (22050, 2, None), "e.wav": (96000, 1, "FLOAT"), "=1+1.wav": (11025, 1, "PCM_U8")}
    generated = [write(f"g/{name}", noise(r // 2, c), r, subtype=kind) for name, (r, c, kind) in forms.items()]
    references = [write(f"r/{name.rpartition('.')[0]}.wav", noise(6000, seed=k)) for k, name in enumerate(forms)]
    (tmp_path / "g/._a.wav").write_bytes(b"resource fork")
    assert score("g", "r", "--output", "out/scores.csv") == score("g", "r", "--output", "scores.json") == 0
    expected = audio_bert_score(generated, references, extractor=toy_speech).f1.tolist()
    names = ["a", "b", "sub/c.1", "d", "e", "'=1+1"]
    rows = rows_of("out/scores.csv")
    assert {row["name"]: float(row["f1"]) for row in rows} == pytest.approx(
        dict(zip(names, expected, strict=True)), abs=1e-5
    )
    saved = json.loads((tmp_path / "scores.json").read_text())
    assert saved["summary"]["systems"]["g"]["f1"]["value"] == pytest.approx(np.mean(expected), abs=1e-5)
    digest = hashlib.sha256((toy_speech / "model.safetensors").read_bytes()).hexdigest()
    for record in (rows[0], saved["settings"]):
        assert (record["weights_sha256"], record["earmetrics"], str(record["layer"])) == (
            digest,
            earmetrics.__version__,
            "3",
        )


def test_every_file_left_out_is_named_and_the_rest_are_kept(write, score, tmp_path, capsys):
    for name in ("g/good.wav", "g/extra.wav", "g/twin.wav", "g/twin.flac"):
        write(name, noise(3000))
    for name in ("good", "lonely", "broken", "short", "twin"):
        write(f"r/{name}.wav", noise(3000, seed=1))
    write("g/short.wav", noise(10))
    for name in ("broken.wav", "song.m4a"):
        (tmp_path / "g" / name).write_text("not audio")
    assert score("g", "r", "--output", "scores.csv") == 1
    errors = capsys.readouterr().err
    assert all(
        name in errors for name in ("extra.wav", "lonely.wav", "broken.wav", "short.wav", "twin.flac", "song.m4a")
    )
    assert [row["name"] for row in rows_of("scores.csv")] == ["good"]


def test_systems_are_ranked_with_each_reference_embedded_once(write, score, tmp_path, embedded):
    for k in range(10):
        write(f"r/{k}.wav", noise(3000, seed=k))
        for system, level in (("poor", 2), ("good", 0.05), ("fair", 0.5)):
            write(f"{system}/{k}.wav", noise(3000, seed=k)[:2900] + level * noise(2900, seed=99))
    assert score("poor", "good", "fair", "r", "--output", "s.json") == 0
    assert (embedded.count(3000), embedded.count(2900)) == (10, 30)
    ranking = json.loads((tmp_path / "s.json").read_text())["summary"]["ranking"]
    assert [row["system"] for row in ranking] == ["good", "fair", "poor"]
    lead = ranking[0]["lead_over_next"]
    assert 0 < lead["low"] < lead["value"] == pytest.approx(ranking[0]["f1"]["value"] - ranking[1]["f1"]["value"])


def test_two_files_with_a_plot(write, score, tmp_path, capsys):
    write("$a_$.wav", noise(8000))
    assert score("$a_$.wav", "$a_$.wav", "--plot", "time.png") == 0
    assert "1.0000" in capsys.readouterr().out
    assert b"weights_sha256" in (tmp_path / "time.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score absent g", "absent does not exist"),
        ("score g/a.wav g", "only files or only folders"),
        ("score g g --output s.txt", "must end in .csv or .json"),
        ("score g g --layer 14", "`layer` must be from 1 to 13"),
        ("score g g --device gpu", "--device gpu cannot be used"),
        ("concentration g", "has no label"),
        ("concentration g --pattern (", "not a regular expression"),
        ("concentration g --pattern (a)", "two classes"),
        ("concentration g --top-k 129", "only 128 positions"),
        ("concentration g --dtype bfloat16", "TiTok and One-D-Piece only"),
        ("encoding g", "holds no .mid"),
        ("encoding g --output g", "g exists"),
        ("helicality ast --program 3", "--program needs --sound-font"),
        ("calibrate absent.csv", "absent.csv"),
    ],
)
def test_mistakes_get_one_line(write, capsys, arguments, message):
    write("g/a.wav", noise(1000))
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def result(folder, *plots):
    assert all((folder / f"{name}.png").stat().st_size > 5000 for name in plots)
    saved = json.loads((folder / "result.json").read_text())
    assert saved["settings"]["earmetrics"] == earmetrics.__version__
    return saved


def test_calibrate(write, toy_speech, tmp_path):
    lines = ["generated;reference;mos"]
    for k in range(15):
        write(f"r{k // 3}.wav", noise(3000, seed=k // 3))
        write(f"g{k}.wav", noise(3000, seed=k // 3) + (0.1 + k % 3) / 2 * noise(3000, seed=50 + k))
        lines.append(f"g{k};r{k // 3};{4 - k % 3},5")
    (tmp_path / "ratings.csv").write_text("\n".join(lines))
    assert (
        main(["calibrate", "ratings.csv", "--extractor", str(toy_speech), "--extractor", "cochlea", "--trials", "3"])
        == 0
    )
    assert len(result(tmp_path / "results/calibrate-1", "scores")["others"]) == 1
    assert result(tmp_path / "results/calibrate-1", "layers", "p-lambda")["cross_validated"]["pearson"]["value"] > 0.7


def test_helicality(toy_speech, tmp_path):
    assert main(["helicality", str(toy_speech), "--pitches", "60", "71", "--surrogates", "9", "--output", "out"]) == 0
    metric = Helicality(toy_speech)
    metric.update(notes.additive(range(60, 72), sample_rate=16000), range(60, 72))
    scores = [row["score"] for row in result(tmp_path / "out", "helix", "depth")["layers"]]
    assert scores == pytest.approx(metric.summary().score.tolist(), rel=1e-3)


def test_concentration(write, tmp_path):
    labels = torch.arange(20) % 2
    clips = [noise(2000, seed=k).cumsum(0) / 20 if label else noise(2000, seed=k) for k, label in enumerate(labels)]
    files = [write(f"in/{'ab'[label]}/{k}_{'ab'[label]}.wav", clips[k], 8000) for k, label in enumerate(labels)]
    assert main(["concentration", "in", "--permutations", "3"]) == 0
    (tmp_path / "in/b/z_b.wav").write_text("not audio")
    assert main(["concentration", "in", "--pattern", r"_(\w)", "--no-plots"]) == 1
    expected = TokenConcentration(tokenizer="kmeans", sample_rate=8000)(files, labels).item()
    for saved in (
        result(tmp_path / "results/concentration-1", "curve", "classes"),
        result(tmp_path / "results/concentration-2"),
    ):
        assert (saved["concentration"], saved["classes"]) == (pytest.approx(expected), ["a", "b"])


def test_concentration_of_mixed_files_is_the_classes(write, tmp_path):
    forms = [(8000, 1), (44100, 2), (16000, 1)]
    files = [write(f"in/{k % 2}/{k}.wav", noise(r // 4, c, seed=k), r) for k, (r, c) in enumerate(4 * forms)]
    write("in/0/nan.wav", np.full(2000, np.nan), 8000, subtype="FLOAT")
    write("in/0/empty.wav", np.zeros(0), 8000)
    assert main(["concentration", "in", "--no-plots", "--output", "out"]) == 1
    saved = result(tmp_path / "out")
    assert [Path(name).name for name in saved["left_out"]] == ["empty.wav", "nan.wav"]
    expected = TokenConcentration(tokenizer="kmeans", sample_rate=8000)(files, torch.arange(12) % 2)
    assert saved["concentration"] == pytest.approx(expected.item())


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, and file names that are not UTF-8")
def test_files_of_any_name_are_read_and_closed(write, tmp_path):
    for k in range(4):
        file = write(f"in/{k % 2}/{k}.wav", noise(2000, seed=k), 8000)
    file.rename(file.with_name(os.fsdecode("é.wav".encode("latin-1"))))
    (tmp_path / "in/0/text.wav").write_text("not audio")
    (tmp_path / "in/0/link.wav").symlink_to("absent.wav")
    before = os.listdir("/proc/self/fd")
    assert main(["concentration", "in", "--no-plots", "--output", "out"]) == 1
    assert len(os.listdir("/proc/self/fd")) <= len(before)
    assert result(tmp_path / "out")["clips"] == 4


def test_concentration_with_an_image_tokenizer(write, tmp_path):
    files = [write(f"in/{k}/clip.wav", noise(4000, seed=k).cumsum(0) / 99, 8000 * (k + 1)) for k in range(2)]
    weights = save_official_layout("one_d_piece_s256", tmp_path)
    assert main(["concentration", "in", "--tokenizer", "one-d-piece-s", "--weights", ".", "--output", "out"]) == 0
    metric = TokenConcentration(tokenizer="one-d-piece-s", sample_rate=8000, weights=weights)
    metric.update(files, [0, 1])
    np.testing.assert_allclose(result(tmp_path / "out", "reconstruction")["per_class"], metric.summary().per_class)


def test_encoding(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for count in (10, 30):
        random_score(0, count).dump_midi(tmp_path / f"in/{count}.MID")
    (tmp_path / "in/bad.mid").write_text("not MIDI")
    assert main(["encoding", "in"]) == 1
    assert "bad.mid is not a MIDI file" in capsys.readouterr().err
    assert [row["steps"] for row in result(tmp_path / "results/encoding-1", "lengths")["encodings"][:2]] == [40, 3 + 8]


def test_real_data(data, write, tmp_path):
    for folder in sorted((data / "codec-mushra").glob("stim_*"))[:5]:
        for name in ("ref", "lyra_32", "lyra_6"):
            write(f"{name}/{folder.name}.flac", *soundfile.read(folder / f"{name}.flac"))
    assert main(["score", "lyra_32", "lyra_6", "ref", "--extractor", "openai/whisper-tiny", "--output", "s.json"]) == 0
    best = json.loads((tmp_path / "s.json").read_text())["summary"]["ranking"][0]
    assert (best["system"], best["lead_over_next"]["low"] > 0) == ("lyra_6", True)


def imported_by(code):
    script = f"import sys\n{code}\nprint(*{{name.partition('.')[0] for name in sys.modules}})"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return set(output.split()) - sys.stdlib_module_names


def test_nothing_heavy_is_imported_early():
    assert not imported_by("from earmetrics.cli import build_parser; build_parser().format_help()") & {"torch", "numpy"}
    metrics = "from earmetrics import AudioBERTScore, Helicality, TokenConcentration, functional; AudioBERTScore()"
    assert imported_by(metrics) - imported_by("import torchmetrics") <= {"earmetrics", "cachetools", "lazy_loader"}
