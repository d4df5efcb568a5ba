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
from seeded import INPUTS, frames, noise
from torchmetrics import MeanAbsoluteError
from torchmetrics.functional.audio import signal_noise_ratio

from earmetrics import AudioBERTScore, FrechetAudioDistance, compare, embed
from earmetrics.cli import main
from earmetrics.functional import audio_bert_score, frechet_distance, kernel_distance

SYSTEMS = {"good": 0.2, "poor": 1.5}
COMMAND = ["score", *SYSTEMS, "ref", "--extractor", "cochlea", "--metrics", "fad", "kad", "si-sdr"]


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
    assert (itself, others) == (pytest.approx(1, abs=1e-5), pytest.approx(unrelated.mean().item(), abs=0.15))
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


def si_sdr_by_formula(generated, reference):
    preds, target = (soundfile.read(file)[0] for file in (generated, reference))
    preds = np.pad(preds, (0, len(target) - len(preds)))
    wanted = target * (preds @ target) / (target @ target)
    return 10 * np.log10((wanted**2).sum() / ((preds - wanted) ** 2).sum())


def test_own_columns_get_intervals_arrows_classes_and_the_ranking():
    def longer(preds, target):
        return len(preds.zero_()) - len(target)

    error, ours = MeanAbsoluteError(), AudioBERTScore("cochlea")
    metrics = {"longer": longer, "SI-SDR": "si_sdr", "SNR": signal_noise_ratio, "L1": error, "ours": ours, "d": "FAD"}
    result = compare(["poor", "good"], "ref", extractor="cochlea", metrics=metrics, score="L1", output="s.csv")
    expected = list(map(si_sdr_by_formula, files("poor"), files("ref"), strict=True))
    found = result.systems["poor"]
    assert found["SI-SDR"].low < found["SI-SDR"].value == pytest.approx(np.mean(expected), abs=1e-3)
    assert result.classes["a"]["poor"]["SI-SDR"].value == pytest.approx(np.mean(expected[:7]), abs=1e-3)
    assert (found["longer"].value, found["ours"].value) == (-100, pytest.approx(found["f1"].value, abs=1e-5))
    best, worst = result.ranking
    assert best["lead_over_next"].value == pytest.approx(worst["L1"].value - best["L1"].value)
    assert (best["system"], error.update_count) == ("good", 0)
    assert r"longer & SI-SDR $\uparrow$ & SNR & L1 $\downarrow$ & ours $\uparrow$ & d $\downarrow$" in result.latex()
    rows = [row for row in csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()) if row["system"] == "poor"]
    assert [float(row["SI-SDR"]) for row in rows] == pytest.approx(expected, abs=1e-3)


def test_a_column_gets_both_clips_at_its_rate():
    def samples(preds, target):
        return 10**6 * len(preds) + len(target)

    soundfile.write("fast.wav", noise(9600, 2).numpy(), 48000)
    for rate, expected in ((None, 3200_003000), (8000, 1600_001500)):
        samples.sample_rate = rate
        assert compare("fast.wav", files("ref")[0], extractor="cochlea", metrics=[samples]).pairs[0].metrics == {
            "samples": expected
        }


@pytest.mark.parametrize(("name", "library", "rate"), [("PESQ", "pesq", 16000), ("STOI", "pystoi", 10000)])
def test_speech_metrics_by_name_match_their_libraries(data, name, library, rate):
    import soxr

    module, folder = pytest.importorskip(library), data / "codec-mushra/stim_01"
    preds, target = (soxr.resample(*soundfile.read(folder / f"{x}.flac"), rate) for x in ("lyra_6", "ref"))
    preds = np.pad(preds, (0, len(target) - len(preds)))
    expected = module.pesq(rate, target, preds, "wb") if name == "PESQ" else module.stoi(target, preds, rate)
    result = compare(folder / "lyra_6.flac", folder / "ref.flac", extractor="cochlea", metrics=[name])
    assert result.pairs[0].metrics[name] == pytest.approx(expected, rel=0.02)
    too_short = compare(files("good")[0], files("ref")[0], extractor="cochlea", metrics=[name])
    assert (too_short.pairs[0].metrics, len(too_short.problems)) == ({name: None}, 1)


def test_a_missing_library_is_named_before_the_work(monkeypatch, capsys, embedded):
    monkeypatch.setattr("torchmetrics.audio.pesq._PESQ_AVAILABLE", False)
    assert main([*COMMAND, "pesq"]) == 2
    assert ("pip install pesq" in capsys.readouterr().err, embedded) == (True, [])


@pytest.mark.parametrize("metrics", [["mos"], {"f1": "sdr"}, [FrechetAudioDistance()], [lambda *_: 0, lambda *_: 1]])
def test_bad_columns(metrics):
    with pytest.raises(ValueError, match="`metrics` "):
        compare("good", "ref", extractor="cochlea", metrics=metrics)


def test_a_pair_that_a_column_fails_on_is_named_and_not_counted():
    write("good/a/2.wav", noise(2000))
    write("good/a/4.wav", noise(2100))
    result = compare("good", "ref", extractor="cochlea", metrics={"x": lambda x, _: {2900: 5, 2000: np.nan}[len(x)]})
    assert (result.systems["good"]["x"].value, result.systems["good"]["pairs"]) == (5, 13)
    assert [problem.split()[:4] for problem in result.problems] == [
        ["x", "fails", "on", str(Path(f"good/a/{k}.wav"))] for k in (2, 4)
    ]


def test_duration_level_and_the_worst_pairs_are_reported():
    for file in files("ref"):
        samples = torch.from_numpy(soundfile.read(file, dtype="float32")[0])
        write(Path("soft", *file.parts[1:]), samples.repeat(2) / 10 if file.stem != "7" else noise(6000) * 2**0.5 / 10)
    result = compare("soft", "ref", extractor="cochlea")
    found = result.systems["soft"]
    assert (found["duration_ratio"].value, found["level_db"].value) == (2, pytest.approx(-20, abs=0.05))
    assert f"2.00 x      -20.0 dB  {Path('soft/b/7.wav')} (" in str(result)


def test_systems_take_their_folders_names_or_the_users(tmp_path, capsys):
    for run in ("lr=1", "lr=2"):
        shutil.copytree("good", f"runs/{run}/audio")
    paths = ["runs/lr=1/audio", "runs/lr=2/audio/", str(tmp_path / "poor"), "Our model=good"]
    assert main(["score", *paths, "ref", "--extractor", "cochlea", "--output", "s.json"]) == 0
    names = list(json.loads(Path("s.json").read_text())["summary"]["systems"])
    assert names == ["lr=1/audio", "lr=2/audio", "poor", "Our model"]


def test_letter_case_splits_nothing_and_a_pair_counts_in_each_of_its_classes():
    rows = [("Ours", "good/a/0.WAV", "ref/a/0", "Dog"), ("ours", "good/a/2", "ref/a/2", "dog")]
    with pytest.warns(UserWarning, match="only in spelling"):
        result = manifest([*rows, ("Ours", "good/a/2", "ref/a/2", "loud")], "Model;generated;reference;class")
    counts = {label: {system: own["pairs"] for system, own in x.items()} for label, x in result.classes.items()}
    assert (counts, result.systems["Ours"]["pairs"]) == ({"Dog": {"Ours": 2}, "loud": {"Ours": 1}}, 2)
    Path("good/a").rename("good/A")
    result = compare("good", "ref", extractor="cochlea")
    assert (len(result.pairs), list(result.classes)) == (13, ["a", "b"])


def test_manifests_that_would_lose_rows_or_pool_systems():
    assert list(compare(INPUTS / "model-column.csv", extractor="cochlea").systems) == ["ours", "theirs"]
    with pytest.raises(ValueError, match=r"open-quote\.tsv, line 3: a quote is not closed"):
        compare(INPUTS / "open-quote.tsv", extractor="cochlea")
    rows = [("s", f"good/a/{k}", f"ref/a/{k}", text) for k, text in ((0, '"one'), (2, 'two"'))]
    with pytest.raises(ValueError, match="line 2: a quote is not closed"):
        manifest(rows, "system;generated;reference;text")
    with pytest.warns(UserWarning, match=r"all rows are one system. Not read: \['variant', 'text'\]"):
        assert len(manifest([('"a\nb"', *rows[0][1:3], '"one\ntwo"')], "variant;generated;reference;text").pairs) == 1


def test_copies_of_references_count_once_in_the_distances():
    expected = compare("good", "ref", extractor="cochlea", metrics=["fad"]).systems["good"]["fad"].value
    write("ref/a/convert/16000/0.wav", noise(3000))
    assert compare("good", "ref", extractor="cochlea", metrics=["fad"]).problems == []
    soundfile.write("ref/again.w64", *soundfile.read("ref/a/0.wav", dtype="int32"), "PCM_32")
    found = compare("good", "ref", extractor="cochlea", metrics=["fad"]).systems["good"]["fad"].value
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_ceiling_is_measured():
    write("ref/a/0.wav", torch.cat([noise(1600), torch.zeros(1600), noise(1600)]))
    ceiling = next(iter(compare("good", "ref", extractor=frames, sample_rate=16000).baselines.values()))["f1"].value
    assert ceiling == pytest.approx(1 - 1 / 3 / 13, abs=1e-3)  # A silent token matches nothing.


KILLED = """
import os, signal, sys
from earmetrics.comparison import journal, measuring
from earmetrics.cli import main
measuring._TASK_BYTES //= 8
owner, name = (journal, "write_text") if sys.argv[1] == "0" else (journal.Journal, "add")
real, calls = getattr(owner, name), iter(range(int(sys.argv[1]), -1, -1))
setattr(owner, name, lambda *arguments: real(*arguments) if next(calls) else os.kill(os.getpid(), signal.SIGKILL))
main(sys.argv[2:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
@pytest.mark.parametrize(("output", "calls", "most"), [("s.csv", 0, 24), ("s.json", 3, 38)])
def test_a_killed_run_resumes_to_the_same_table(output, calls, most, embedded, capsys, monkeypatch):
    monkeypatch.setattr("earmetrics.comparison.measuring._TASK_BYTES", 2**19)
    assert main([*COMMAND, "--output", f"whole-{output}"]) == 0
    expected, killed = capsys.readouterr().out, [sys.executable, "-c", KILLED, str(calls), *COMMAND, "--output", output]
    assert subprocess.run(killed).returncode == -signal.SIGKILL
    os.truncate(f"{output}.journal", os.path.getsize(f"{output}.journal") - 9)
    embedded.clear()
    assert main([*COMMAND, "--output", output, "--resume"]) == 0
    assert capsys.readouterr().out == expected
    assert Path(output).read_bytes() == Path(f"whole-{output}").read_bytes()
    assert len(embedded) <= most
    assert sorted(path.name for path in Path().glob(f"*{output}*")) == [output, f"whole-{output}"]


def test_a_journal_that_is_cut_anywhere_resumes_to_the_same_file(monkeypatch):
    monkeypatch.setattr("earmetrics.comparison.measuring._TASK_BYTES", 2**19)
    options = {"extractor": frames, "sample_rate": 16000, "metrics": ["kad", "snr"], "output": "s.json", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        compare("good", "ref", **options)
    expected, whole = Path("s.json").read_bytes(), Path("s.json.journal").read_bytes()
    for size in (0, 1, 50, *range(300, len(whole), len(whole) // 7)):
        Path("s.json").unlink()
        Path("s.json.journal").write_bytes(whole[:size])
        compare("good", "ref", **options)
        assert Path("s.json").read_bytes() == expected


def test_a_resumed_run_can_be_interrupted_and_resumed_again(monkeypatch):
    options = {"extractor": frames, "sample_rate": 16000, "metrics": ["kad"], "output": "s.csv", "resume": True}
    Path("s.csv.journal").write_text('\n{"extractor": "fra')
    results = []
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr("earmetrics.comparison.systems.summarise", lambda *_: sys.exit())
            with pytest.raises(SystemExit):
                compare("good", "ref", **options)
        results.append(compare("good", "ref", **options))
    assert results[0] == results[1]


def test_two_runs_cannot_share_an_output():
    def second_run(*_):
        with pytest.raises(FileExistsError, match=r"Another run is writing s\.csv"):
            compare("poor", "ref", extractor="cochlea", output="s.csv", overwrite=True)
        return 1

    assert compare("good", "ref", extractor="cochlea", output="s.csv", metrics=[second_run]).problems == []
    assert "poor" not in Path("s.csv").read_text("utf-8")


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
def test_resuming_refuses_the_users_changed_code_and_rate(output):
    def run(width=16, rate=16000, value=1.0, **more):
        options = {"sample_rate": rate, "metrics": {"-x": lambda *_: value, **more}, "output": output, "resume": True}
        return compare("good", "ref", extractor=lambda x: x.unfold(1, width, width), **options)

    assert run() == run()
    earlier = Path(output).read_bytes()
    for change, message in (("width", "has changed"), ("rate", "sample_rate=16000, not 8000"), ("value", "whose -x")):
        with pytest.raises(ValueError, match=message):
            run(**{change: {"width": 32, "rate": 8000, "value": 2.0}[change]})
    assert Path(output).read_bytes() == earlier
    assert run(added="snr").systems["good"]["added"].low > 0


@pytest.mark.parametrize("output", ["s.csv", "s.json", "s.csv.partial"])
@pytest.mark.parametrize("fields", [7, 9], ids=["0.1.0", "0.2.0"])
def test_resuming_from_a_released_format_keeps_its_scores_if_they_still_hold(output, fields, toy_speech):
    name = output.removesuffix(".partial")
    whole = compare({"runs/poor": "poor"}, "ref", extractor=toy_speech)
    rows = [dict([*row._replace(f1=row.f1 + 1e-5)._asdict().items()][:fields]) for row in whole.pairs[:10]]
    settings = {key: value for key, value in whole.settings.items() if key not in ("matching", "sample_rate")}
    lines = [[*rows[0], *settings], *([*row.values(), *settings.values()] for row in rows)]
    text = "".join(",".join("" if cell is None else str(cell) for cell in line) + "\r\n" for line in lines)
    text = json.dumps({"settings": settings, "pairs": rows}) if name == "s.json" else text
    Path(output).write_text(text, "utf-8", newline="")
    resumed = compare("poor", "ref", extractor=toy_speech, output=name, resume=True)
    assert ([row.f1 for row in resumed.pairs[:10]], len(resumed.pairs)) == ([row["f1"] for row in rows], 13)
    Path(name).unlink()
    Path(output).write_text(text.replace(str(rows[6]["f1"]), "0.5"), "utf-8", newline="")
    with pytest.raises(ValueError, match=r"another release scored .* whose f1"):
        compare("poor", "ref", extractor=toy_speech, output=name, resume=True)


@pytest.mark.parametrize("output", ["scores.csv", "scores.json"])
def test_scores_of_the_earlier_cochlea_are_never_continued(output):
    shutil.copytree(INPUTS.with_name("released-0.2.0"), ".", dirs_exist_ok=True)
    earlier = Path(output).read_bytes()
    for matching in (None, "any"):
        with pytest.raises(ValueError, match=r"0\.2\.0's cochlea, which has changed"):
            compare("generated", "references", extractor="cochlea", matching=matching, output=output, resume=True)
    assert Path(output).read_bytes() == earlier


def test_the_table_of_the_manual(data):
    degraded_systems.main([str(data / "esc10"), "systems"])
    systems = list(map(str, sorted(Path("systems").iterdir())))
    options = [
        "--extractor",
        "cochlea",
        "--metrics",
        "fad",
        "kad",
        "si-sdr",
        "--table",
        "table.tex",
        "--table",
        "table.md",
    ]
    assert main(["score", *systems, str(data / "esc10"), *options]) == 0
    assert (
        r"system & pairs & AudioBERTScore F1 $\uparrow$ & FAD $\downarrow$ & KAD $\downarrow$ & SI-SDR $\uparrow$"
        in Path("table.tex").read_text()
    )
    manual = (Path(__file__).parents[2] / "docs/comparing.md").read_text("utf-8")
    for ours, theirs in zip(*(rows_of(text) for text in (Path("table.md").read_text("utf-8"), manual)), strict=True):
        assert ours == pytest.approx(theirs, abs=0.02, rel=0.1)


def rows_of(markdown):
    """The first figure in each cell of the systems' rows, except MP3's, whose files differ with PyAV's encoder."""
    lines = [line for line in markdown.splitlines() if line.startswith(("| clipped", "| lowpass", "| noise"))]
    return [[float(cell.split()[0]) for cell in line.split("|")[2:-1]] for line in lines]
