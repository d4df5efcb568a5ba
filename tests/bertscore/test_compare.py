"""`compare`, and `earmetrics score` on top of it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import degraded_systems
import numpy as np
import pytest
import soundfile
import torch
from seeded import noise

from earmetrics import compare, embed
from earmetrics.bertscore.scorer import Scorer
from earmetrics.cli import main
from earmetrics.functional import audio_bert_score, frechet_distance, kernel_distance

SYSTEMS = {"good": 0.2, "poor": 1.5}
COMMAND = ["score", *SYSTEMS, "ref", "--extractor", "cochlea", "--metrics", "fad", "kad"]


def write(name, samples):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    # A file of floats holds the time of its writing, and the files' digests decide which references are coupled.
    soundfile.write(name, samples.numpy(), 16000, "PCM_32")


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for k in range(13):
        sound = torch.sin(torch.arange(3000) * (0.1 + k / 9)) / 5
        write(f"ref/{'ab'[k % 2]}/{k}.wav", sound)
        for system, level in SYSTEMS.items():
            write(f"{system}/{'ab'[k % 2]}/{k}.wav", sound[:2900] + level * noise(2900, seed=k) / 9)


def files(folder):
    return sorted(Path(folder).rglob("*.wav"))


def f1(generated, references):
    return audio_bert_score(generated, references, extractor="cochlea").f1


def test_one_pass_gives_every_figure(embedded):
    result = compare({"ours": "good", "theirs": "poor"}, "ref", extractor="cochlea", metrics=["fad", "kad"])
    assert len(embedded) == 39
    means = [torch.stack([tokens.mean(0) for tokens in embed(files(name), "cochlea")]) for name in ("poor", "ref")]
    scores = f1(files("poor"), files("ref"))
    expected = torch.stack([scores.mean(), frechet_distance(*means), kernel_distance(*means)]).tolist()
    assert [result.systems["theirs"][name].value for name in ("f1", "fad", "kad")] == pytest.approx(expected, abs=1e-4)
    assert result.classes["a"]["theirs"]["f1"].value == pytest.approx(scores[:7].mean().item())
    assert [row["system"] for row in result.ranking] == ["ours", "theirs"]
    itself, others = (means["f1"].value for means in result.baselines.values())
    unrelated = f1(files("ref") * 13, np.repeat(files("ref"), 13)).view(13, 13)[~torch.eye(13, dtype=bool)]
    assert (itself, others) == (1, pytest.approx(unrelated.mean().item(), abs=0.15))
    assert "cochlea, layer 1, which hears 50 Hz to 19 kHz" in str(result)
    assert [label.get_text() for label in result.plot(metric="fad")[1].get_yticklabels()] == ["ours", "theirs"]


def test_the_ceiling_is_under_one_for_ast(toy_ast):
    ceiling = next(iter(compare("good", "ref", extractor=toy_ast).baselines.values()))["f1"].value
    assert (
        1 > ceiling == pytest.approx(audio_bert_score(files("ref"), files("ref"), extractor=toy_ast).f1.mean().item())
    )


def test_unpaired_folders_get_the_distances(capsys):
    for k, file in enumerate(files("poor")[:9]):
        write(f"other/x{k}.wav", torch.from_numpy(soundfile.read(file, dtype="float32")[0]))
    assert main(["score", "other", "ref", "--extractor", "cochlea"]) == 2
    assert "FAD and KAD need none" in capsys.readouterr().err
    options = ["--metrics", "fad,kad", "--output", "s.json", "--plot-ranking", "rank.png"]
    assert main(["score", "other", "ref", "--extractor", "cochlea", *options]) == 0
    means = [torch.stack([tokens.mean(0) for tokens in embed(files(name), "cochlea")]) for name in ("other", "ref")]
    saved = json.loads(Path("s.json").read_text())["summary"]["systems"]["other"]
    assert saved["kad"]["value"] == pytest.approx(kernel_distance(*means).item(), abs=1e-4)


def manifest(rows, header="System;Generated;Reference"):
    Path("m.csv").write_text("\n".join([header, *(";".join(map(str, row)) for row in rows)]), "utf-8-sig")
    return compare("m.csv", extractor="cochlea")


def test_more_generations_of_one_reference_do_not_narrow_an_interval():
    once = manifest(("s", *pair) for pair in zip(files("poor"), files("ref"), strict=True))
    for k in range(5):
        shutil.copytree("poor", f"copies/{k}")
    five_times = manifest(("s", *pair) for pair in zip(files("copies"), 5 * files("ref"), strict=True))
    assert five_times.systems["s"]["pairs"] == 65
    assert five_times.systems["s"]["f1"] == pytest.approx(once.systems["s"]["f1"], abs=1e-6)


def test_a_generations_best_reference_counts():
    rows = [("s", file, files("ref")[other], "x") for file in files("poor")[:2] for other in (0, 1, 5)]
    result = manifest(rows, "system;generated;reference;class")
    best = f1([row[1] for row in rows], [row[2] for row in rows]).view(2, 3).amax(1).mean().item()
    assert (result.classes["x"]["s"]["pairs"], len(result.pairs)) == (2, 6)
    assert result.systems["s"]["f1"].value == pytest.approx(best)
    assert np.isnan(result.systems["s"]["f1"].low)  # The two share all their references.
    with pytest.raises(ValueError, match=r"m\.csv, line 2: 'absent' is no audio file"):
        manifest([("s", "absent", files("ref")[0])])


def test_names_stay_text_in_every_table():
    name = "[a]_b & 5% | \\input{x} <i>*\n$"
    result = compare({name: "good"}, "ref", extractor="cochlea")
    escaped = r"{[}a{]}\_b \& 5\% \textbar{} \textbackslash{}input\{x\} \textless{}i\textgreater{}{*} \$ & 13 & 0."
    assert escaped in result.latex()
    assert r"| \[a\]\_b \& 5% \| \\input{x} \<i\>\* \$ " in result.markdown(by_class=True)
    result.plot()[0].canvas.draw()


KILLED = """
import os, signal, sys
from earmetrics.bertscore.scorer import Scorer
from earmetrics.cli import main
real, calls = Scorer.score, iter([1, 1, 0])
Scorer.score = lambda *arguments: real(*arguments) if next(calls) else os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
@pytest.mark.parametrize("output", ["s.csv", "s.json"])
def test_a_killed_run_resumes_to_the_same_table(output, embedded, capsys):
    assert main([*COMMAND, "--output", f"whole-{output}"]) == 0
    expected = capsys.readouterr().out
    assert subprocess.run([sys.executable, "-c", KILLED, *COMMAND, "--output", output]).returncode == -signal.SIGKILL
    if output == "s.csv":
        os.truncate("s.csv.partial", os.path.getsize("s.csv.partial") - 9)
    embedded.clear()
    assert main([*COMMAND, "--output", output, "--resume"]) == 0
    assert capsys.readouterr().out == expected
    assert Path(output).read_bytes() == Path(f"whole-{output}").read_bytes()
    assert len(embedded) <= 27
    assert sorted(path.name for path in Path().glob(f"*{output}*")) == [output, f"whole-{output}"]


def test_resuming_refuses_other_settings_and_changed_files(capsys):
    assert main([*COMMAND, "--output", "s.csv"]) == 0
    earlier = Path("s.csv").read_bytes()
    assert main([*COMMAND, "--output", "s.csv", "--resume", "--lam", "0.5"]) == 2
    assert "other settings: lam=1.0, not 0.5" in capsys.readouterr().err
    write("poor/a/4.wav", noise(3000))
    assert main([*COMMAND, "--output", "s.csv", "--resume"]) == 2
    assert f"{Path('poor/a/4.wav')} has changed" in capsys.readouterr().err
    assert Path("s.csv").read_bytes() == earlier


@pytest.mark.parametrize("output", ["s.csv", "s.json"])
def test_resuming_from_the_released_format(output, monkeypatch, capsys):
    assert main([*COMMAND, "--output", f"whole-{output}"]) == 0
    expected = capsys.readouterr().out
    if output == "s.csv":
        rows = list(csv.reader(Path("whole-s.csv").read_text("utf-8").splitlines()))
        released = "".join(",".join([*row[:15], "0.1.0" if k else row[15]]) + "\r\n" for k, row in enumerate(rows[:11]))
    else:
        saved = json.loads(Path("whole-s.json").read_text())
        released = json.dumps(saved | {"summary": None, "pairs": [dict([*r.items()][:7]) for r in saved["pairs"][:10]]})
    Path(output).write_text(released, "utf-8", newline="")
    scored, real = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda self, pairs, *more: scored.extend(pairs) or real(self, pairs, *more))
    assert main([*COMMAND, "--output", output, "--resume"]) == 0
    assert (capsys.readouterr().out, sum(len(pair[0].values) != len(pair[1].values) for pair in scored)) == (
        expected,
        16,
    )

    # It has no digests, so a file that was touched since is scored again and must agree.
    Path(output).write_text(released, "utf-8", newline="")
    os.utime(output, (0, 0))
    write("poor/a/0.wav", noise(3000))
    assert [main([*COMMAND, "--output", output, "--resume"]) for _ in range(2)] == [2, 2]
    assert "has changed since" in capsys.readouterr().err


def test_the_table_of_the_manual(data):
    degraded_systems.main([str(data / "esc10"), "systems"])
    systems = list(map(str, sorted(Path("systems").iterdir())))
    options = ["--extractor", "cochlea", "--metrics", "fad", "kad", "--table", "table.tex", "--table", "table.md"]
    assert main(["score", *systems, str(data / "esc10"), *options]) == 0
    assert (
        r"system & pairs & AudioBERTScore F1 $\uparrow$ & FAD $\downarrow$ & KAD $\downarrow$"
        in Path("table.tex").read_text()
    )
    manual = (Path(__file__).parents[2] / "docs/comparing.md").read_text("utf-8")
    for ours, theirs in zip(*(rows_of(text) for text in (Path("table.md").read_text("utf-8"), manual)), strict=True):
        assert ours == pytest.approx(theirs, abs=0.02, rel=0.1)


def rows_of(markdown):
    """The first figure in each cell of the systems' rows, except MP3's, whose files differ with PyAV's encoder."""
    lines = [line for line in markdown.splitlines() if line.startswith("| systems/") and "mp3" not in line]
    return [[float(cell.split()[0]) for cell in line.split("|")[2:-1]] for line in lines]
