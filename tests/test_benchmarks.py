"""The scripts for the papers' numbers, on small folders in the published layouts."""

import json
import re

import audio_bert_score_paper
import baselines
import concentration_paper
import helicality_paper
import listeners
import measure_paper
import numpy as np
import pytest
import rated_sets
import soundfile
import torch
from jobs.harness import Job, Side, run_job
from scipy.stats import pearsonr, spearmanr
from scores import random_score
from seeded import noise
from toys import save_musicgen

from earmetrics import read_ratings
from earmetrics.functional import audio_bert_score
from earmetrics.midi.bert import SIZES, BertSize


def write(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.numpy(), rate)


def row_of(output, label):
    return next([cell.strip() for cell in line.split("|")[2:-1]] for line in output.splitlines() if label in line)


@pytest.mark.parametrize("name", ["pam", "clotho"])
def test_text_to_audio_sets(name, tmp_path, toy_speech, capsys, monkeypatch):
    audio = tmp_path / ("human_eval/audio" if name == "pam" else "wave_all_16k")
    lines = ["File Name,Model,Text,OVL,REL"]
    for k, own_relevance in enumerate([3.5, 3.4, 4.8, 4]):
        for level, system in enumerate(["real", "AudioGen", "tangoflux"]):
            write(
                audio / system / f"clip.{k}.wav",
                noise(4000, seed=k) + level * noise(4000, seed=9),
                16000 + 8000 * level,
            )
            file, relevance = f"clip.{k}{'.wav' * (name == 'clotho')}", 4 - level + k / 10 if level else own_relevance
            lines.append(f'{file},{system},"a dog, barking",{5 - level},{relevance}')
    (audio / "scores.csv" if name == "pam" else tmp_path / "clotho_ovl_rel_test_set.csv").write_text("\n".join(lines))
    rated = rated_sets.read_set(name, tmp_path)
    assert [file.name for file in rated.references[::2]] == ["clip.0.wav", "clip.2.wav", "clip.3.wav"]
    assert (rated.systems, rated.texts[0]) == (["AudioGen", "tangoflux"] * 3, "a dog, barking")

    monkeypatch.setitem(
        baselines.BASELINES, "Louder", lambda rated: [np.std(clip) for clip, _ in baselines.pairs(rated)]
    )
    monkeypatch.setitem(baselines.BASELINES, "PAM", lambda _: __import__("absent_library"))
    command = [name, str(tmp_path), "--baselines", "Louder", "PAM", "--extractors", str(toy_speech)]
    audio_bert_score_paper.main(command)
    output = capsys.readouterr().out
    expected = pearsonr(
        audio_bert_score(rated.generated, rated.references, extractor=toy_speech).f1, rated.ratings["OVL"]
    )[0]
    assert [float(cell.split()[0]) for cell in row_of(output, "layer 3")[:2]] == pytest.approx([expected] * 2, abs=2e-3)
    assert "not run: ModuleNotFoundError" in row_of(output, "| PAM")[0]
    assert float(row_of(output, "Louder")[0].split()[0]) < -0.9

    rated.generated[1].unlink()
    with pytest.raises(SystemExit, match=r"clip\.0\.wav: from .*\n.*byol-a=PATH.*licence"):
        audio_bert_score_paper.main([*command, "byol-a"])


def test_the_listening_benchmark(data, tmp_path, capsys):
    options = ["--data", str(data), "--tests", "sisec", "--scores", str(tmp_path), "--metrics", "cochlea", "absent"]
    listeners.main(options)
    output, table = capsys.readouterr().out, read_ratings(data / "listeners/separation-sisec/ratings.csv")
    scores, references = audio_bert_score(*table[:2], extractor="cochlea").f1.numpy(), np.array(table.references)
    within = [spearmanr(scores[references == r], np.array(table.values)[references == r])[0] for r in set(references)]
    value, low, high = map(float, re.findall(r"[\d.]+", row_of(output, "cochlea")[0]))
    assert low < value == pytest.approx(np.mean(within), abs=0.011)
    assert value < high
    assert "absent: not run" in output


def test_a_peer_that_disagrees_stops_the_speed_benchmark():
    job = Job("Sum", [Side("function", lambda: [1, 2])], [Side("peer", lambda: [1.001], scale=2)], tolerance=0.01)
    assert run_job(job)[0][0][3::3] == ["peer (scaled)", "1e-03"]
    with pytest.raises(AssertionError, match="peer differs"):
        run_job(job._replace(tolerance=1e-4))


def test_helicality_tables(tmp_path, capsys):
    save_musicgen(tmp_path / "model")
    options = ["--paper-bounds", "--surrogates", "3", "--output", str(tmp_path)]
    helicality_paper.main([f"facebook/musicgen-small={tmp_path / 'model'}", *options])
    output = capsys.readouterr().out
    assert row_of(output, "| paper")[1:3] == ["16", "1.025"]
    assert 0.9 <= float(row_of(output, "| additive")[3]) <= 2.1
    assert len(list(tmp_path.glob("figure*.png"))) == 3


@pytest.mark.parametrize(
    ("script", "command", "message"),
    [
        (audio_bert_score_paper, "pam . --extractors ast", r"(?s)scores\.csv: from Zenodo.*ast=PATH.*refused"),
        (concentration_paper, "--data . kmeans titok-b64", r"(?s)\*\.wav: from Jakobovski.*titok-b64=PATH.*refused"),
        (measure_paper, "--data .", r"midibert-splits\.json: from"),
    ],
)
def test_a_script_names_all_that_is_missing_before_any_work(script, command, message, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("refused")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(SystemExit, match=message):
        script.main(command.split())
    assert not list(tmp_path.iterdir())


def test_speaker_experiment(tmp_path, capsys):
    for k in range(100):
        clip = noise(2000, seed=k)
        write(tmp_path / f"fsdd/recordings/0_{'ab'[k % 2]}_{k}.wav", clip.cumsum(0) / 30 if k % 2 else clip, 8000)
    concentration_paper.main(["--data", str(tmp_path), "--permutations", "3", "--output", str(tmp_path)])
    assert float(row_of(capsys.readouterr().out, "onehot")[-1]) == 1


@pytest.fixture
def measure_command(tmp_path, monkeypatch):
    tiny = BertSize(width=16, layers=1, heads=1, feed_forward=16, embedding=4, dropout=0.1)
    monkeypatch.setitem(SIZES, "small", tiny)
    names = {"pop909": ["001.mid"], "pianist8": ["Bethel/a.mid", "Yiruma/b.mid"], "emopia": ["Q1_a.mid", "Q4_b.mid"]}
    (tmp_path / "midibert-splits.json").write_text(
        json.dumps({c: dict.fromkeys(("train", "valid", "test"), n) for c, n in names.items()})
    )
    for corpus, folder in (("pop909", "pop909/001"), ("pianist8", "pianist8/midi"), ("emopia", "emopia")):
        for seed, name in enumerate(names[corpus]):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            random_score(seed, 600).dump_midi(tmp_path / folder / name)
    monkeypatch.chdir(tmp_path)
    return ["--data", ".", "--device", "cpu", "--epochs", "2", "1", "--seeds", "2", "--batch-size", "3"]


def test_a_measure_run_in_pieces_equals_an_unbroken_one(measure_command, capsys):
    measure_paper.main([*measure_command, "--output", "whole"])
    whole = capsys.readouterr().out
    assert row_of(whole, "emotion, test windows")[:2] == ["4", "2"]
    assert re.fullmatch(r"[\d.]+ \[[\d.]+, [\d.]+\]", row_of(whole, "composer accuracy")[0])
    for step in range(1, 5):  # Past the end of the first epoch.
        measure_paper.main([*measure_command, "--output", "pieces", "--minutes", "0"])
        assert f"Stopped at step {step} of 6" in capsys.readouterr().out
    measure_paper.main([*measure_command, "--output", "pieces"])
    resumed = capsys.readouterr().out
    for label in ("composer accuracy", "emotion accuracy", "real notes"):
        assert row_of(resumed, label) == row_of(whole, label)
    results = (torch.load(f"{run}/small/cp/masked/result.pt", weights_only=True) for run in ("whole", "pieces"))
    torch.testing.assert_close(*(result["weights"] for result in results), rtol=0, atol=0)
    with pytest.raises(SystemExit, match="another --output"):
        measure_paper.main([*measure_command, "--output", "pieces", "--precision", "bfloat16"])


def test_the_measure_scripts_precision_reaches_the_model(measure_command):
    def first_step(precision):
        measure_paper.main([*measure_command, "--output", precision, "--precision", precision, "--minutes", "0"])
        saved = torch.load(f"{precision}/small/cp/masked/checkpoint.pt", weights_only=True)
        return torch.cat([state["exp_avg"].flatten() for state in saved["optimizer"]["state"].values()])

    single, half = first_step("float32"), first_step("bfloat16")
    assert 1e-4 < (half - single).norm() / single.norm() < 0.1


def test_the_interval_over_seeds():
    # With two degrees of freedom, Student's quantile has the closed form 0.95 * sqrt(2 / (1 - 0.95 ** 2)) = 4.303.
    margin = 4.303 * 0.02 / 3**0.5
    assert measure_paper.seed_interval([0.48, 0.5, 0.52]) == pytest.approx([0.5 - margin, 0.5 + margin], abs=1e-5)
    trials = np.random.default_rng(0).normal(0.5, 0.01, (400, 3))
    low, high = np.array(list(map(measure_paper.seed_interval, trials))).T
    assert ((low < 0.5) & (high > 0.5)).mean() == pytest.approx(0.95, abs=0.03)
    assert (high < 0.6).mean() > 0.99
