"""No run destroys an earlier result, or leaves a part that passes for the whole."""

import csv
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import soundfile
from seeded import INPUTS, noise

from earmetrics.bertscore.scorer import Scorer
from earmetrics.cli import main
from earmetrics.functional import audio_bert_score

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and file names")


@pytest.fixture(autouse=True)
def _twenty_clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("earmetrics.comparison.measuring._TASK_BYTES", 2**19)
    for k in range(20):
        Path(f"g/{k % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"g/{k % 2}/{k}.wav", noise(1000, seed=k).numpy(), 16000)
    Path("midi").mkdir()
    shutil.copy(INPUTS / "cc-over-127.mid", "midi")


@pytest.fixture
def score(toy_speech):
    return lambda *arguments: main(["score", *arguments, "--extractor", str(toy_speech), "--device", "cpu"])


def pairs_in(name):
    text = Path(name).read_text("utf-8-sig")
    return list(csv.DictReader(text.splitlines())) if ".csv" in name else json.loads(text)["pairs"]


@pytest.mark.parametrize("output", ["scores.csv", "scores.json"])
def test_an_interrupted_run_keeps_its_scores_and_every_earlier_result(score, monkeypatch, capsys, output):
    assert score("g", "g", "--output", output) == 0
    earlier, real = Path(output).read_bytes(), Scorer.score
    calls = iter([True, True, False, True, False, False])

    def interrupted(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(Scorer, "score", interrupted)
    assert [score("g", "g", "--output", output, "--overwrite") for _ in range(3)] == [130] * 3
    assert f"the scores so far are in {output}.partial" in capsys.readouterr().err
    assert Path(output).read_bytes() == earlier
    assert [len(pairs_in(str(path))) for path in sorted(Path().glob(f"{output}*")) if "journal" not in path.name] == [
        20,
        16,
        8,
    ]


@linux_only
@pytest.mark.parametrize("output", ["scores.csv", "scores.json"])
def test_a_full_disk_leaves_no_output_and_a_run_that_resumes(score, output):
    import resource

    assert score("g", "g", "--output", f"whole-{output}") == 0
    # Room for 15 rows. A JSON file's settings and summary, whose size varies with the paths, are left out of the count.
    room = len(Path(f"whole-{output}").read_bytes().rpartition(b'"pairs"')[2]) * 15 // 20
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with open(os.devnull, "w") as nowhere, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", nowhere)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            code = score("g", "g", "--output", output)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert (code, Path(output).exists()) == (2, False)
    assert score("g", "g", "--output", output, "--resume") == 0
    assert pairs_in(output) == pairs_in(f"whole-{output}")


def test_a_failed_plot_keeps_the_earlier_report_and_the_new_numbers(monkeypatch):
    assert main(["encoding", "midi", "--output", "out"]) == 0
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}

    def fail(figure, path, **options):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    assert main(["encoding", "midi", "--output", "out", "--overwrite", "--window", "2"]) == 2
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert json.loads(Path("out/result.json.partial").read_text())["settings"]["window"] == 2


@pytest.mark.parametrize(
    "command", ["score g g", "calibrate absent.csv", "helicality a/b", "concentration g", "encoding midi"]
)
@pytest.mark.parametrize("output", ["g/0/0.wav/below.csv", "wrong.csv", "x" * 300 + ".csv"])
def test_every_command_checks_its_output_before_the_work(command, output, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It downloaded."))
    Path("wrong.csv").mkdir() if "score" in command else Path("wrong.csv").touch()
    assert main([*command.split(), "--output", output, "--overwrite"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert output in line


def test_a_failed_command_leaves_no_folder():
    assert main(["encoding", "g"]) == 2
    assert not list(Path("results").iterdir())


@linux_only
def test_names_that_are_not_utf8(score, capfd):
    name = os.fsdecode("é".encode("latin-1"))
    Path("g/0").rename(f"g/{name}")
    Path("g").rename(name)
    Path(name, name, f"{name}.wav").write_text("not audio")
    Path("midi/cc-over-127.mid").rename(f"midi/{name}.mid")
    assert score(name, name, "--output", f"{name}.csv", "--plot", f"{name}.svg") == 1
    assert pairs_in(f"{name}.csv")[0]["system"] == "\\udce9"
    assert main(["concentration", name, "--output", f"{name}-1"]) == 1
    assert main(["encoding", "midi", "--output", f"{name}-2"]) == 0
    assert "\\udce9.wav is not readable" in capfd.readouterr().err


def test_the_example_files_through_the_commands(capsys):
    names = [
        path.name for path in INPUTS.iterdir() if path.suffix not in (".csv", ".tsv", ".mid") and "cut" not in path.name
    ]
    for folder in ("in", "reference"):
        Path(folder).mkdir()
    for name in names:
        shutil.copy(INPUTS / name, "in")
        shutil.copy(INPUTS / "source.wav", Path("reference", name).with_suffix(".wav"))
    options = {"extractor": "openai/whisper-tiny"}
    assert main(["score", "in", "reference", "--extractor", options["extractor"], "--output", "s.json"]) == 0
    scores = {Path(row["generated"]).name: row["f1"] for row in pairs_in("s.json")}
    expected = audio_bert_score([INPUTS / name for name in names], [INPUTS / "source.wav"] * len(names), **options).f1
    assert scores == pytest.approx(dict(zip(names, expected.tolist(), strict=True)), abs=1e-5)
    assert [scores["anti-phase.flac"], scores["unknown-length.flac"]] == pytest.approx([1, 1], abs=1e-4)

    assert main(["encoding", str(INPUTS), "--no-plots", "--output", "out"]) == 1
    saved = json.loads(Path("out/result.json").read_text())
    assert (saved["encodings"][0]["notes"], saved["left_out"]) == (
        100 + 32 + 8 + 7 + 7,
        [str(INPUTS / "running-sysex.mid")],
    )

    table = ["calibrate", str(INPUTS / "ratings-windows-1252.csv"), "--extractor", options["extractor"]]
    for extra, message in (([], "Save the table as UTF-8"), (["--encoding", "cp1252"], "distinct references")):
        assert main(table + extra) == 2
        assert message in capsys.readouterr().err
