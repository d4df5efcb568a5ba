"""What users stored with a release still opens, and commands still write its fields."""

import csv
import json
from pathlib import Path

import pytest
import soundfile
import torch
from seeded import noise

import earmetrics
from earmetrics.cli import main

RELEASED = Path(__file__).parent / "released-0.1.0"
STATES = {
    (release, name): saved
    for release in ("0.1.0", "0.2.0")
    for name, saved in json.loads((RELEASED.with_name(f"released-{release}") / "states.json").read_text()).items()
}


def resumed(name, release="0.1.0"):
    metric = getattr(earmetrics, name)(**STATES[release, name]["arguments"])
    metric.persistent(True)
    metric.load_state_dict(torch.load(RELEASED.with_name(f"released-{release}") / "states.pt", weights_only=True)[name])
    return metric


@pytest.mark.parametrize(("release", "name"), STATES)
def test_saved_states_give_their_values_also_when_saved_again(release, name):
    metric, expected = resumed(name, release), pytest.approx(STATES[release, name]["value"], abs=1e-5, rel=1e-6)
    assert metric.compute().item() == expected
    assert metric.summary().plot()[1].has_data()
    metric.load_state_dict(metric.state_dict())
    assert metric.compute().item() == expected


@pytest.mark.parametrize("name", ["AudioBERTScore", "FrechetAudioDistance", "KernelAudioDistance"])
def test_a_state_of_the_earlier_cochlea_takes_no_new_data(name):
    metric, batch = resumed(name, "0.2.0"), noise(2, 3, 4000)
    metric.load_state_dict(metric.state_dict())
    fresh = getattr(earmetrics, name)(**STATES["0.2.0", name]["arguments"])
    fresh.update(*batch)
    for call in (metric.update, metric, lambda *_: metric.merge_state(fresh), lambda *_: fresh.merge_state(metric)):
        with pytest.raises(ValueError, match=r"saved by earmetrics 0\.2\.0 .* would mix the two"):
            call(*batch)
    assert metric.compute().item() == pytest.approx(STATES["0.2.0", name]["value"], abs=1e-5, rel=1e-6)
    metric.reset()
    if getattr(metric, "reset_real_features", True):
        metric.update(*batch)
        assert metric.compute() == fresh.compute()


def test_migrated_counts_take_more_data():
    metric = resumed("EncodingLength")
    before = metric.summary()
    metric.update(torch.zeros(8, 4, dtype=torch.long))
    assert (metric.summary().steps, metric.summary().dropped_notes) == (before.steps + 2, before.drum_notes)


def paths_in(value, prefix=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return {prefix}.union(*(paths_in(item, (*prefix, key)) for key, item in items))


def test_score_files_keep_the_released_fields(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["generated/a.ogg", "generated/b.wav", "reference/a.wav", "reference/b.wav"]):
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(name, noise(4000, seed=seed % 2).numpy(), 16000)
    for name in ("scores.csv", "scores.json"):
        options = ["--extractor", "openai/whisper-tiny", "--score-padding", "--output", name]
        assert main(["score", "generated", "reference", *options]) == 0
    old, new = (json.loads((folder / "scores.json").read_text()) for folder in (RELEASED, tmp_path))
    assert paths_in(old) <= paths_in(new)
    assert (old["settings"] | {"earmetrics": earmetrics.__version__}).items() <= new["settings"].items()
    old, new = (
        [*csv.reader((folder / "scores.csv").read_text("utf-8").splitlines())] for folder in (RELEASED, tmp_path)
    )
    assert new[0][: len(old[0])] == old[0]
    assert [row[:4] + row[7:15] for row in new] == [row[:4] + row[7:15] for row in old]
