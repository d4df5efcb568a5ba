import json
import shutil
from pathlib import Path

import pytest
import soundfile

from earmetrics import Helicality, notes
from earmetrics.cli import main

PITCHES = range(60, 84)
FONT = Path("/usr/share/sounds/sf2/TimGM6mb.sf2")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    status = main(["helicality", *map(str, arguments), "--pitches", "60", "83", "--device", "cpu", "--output", "out"])
    return status, json.loads(Path("out/result.json").read_text()) if status < 2 else None


def summary_of(model, clips, pitches=PITCHES, **options):
    metric = Helicality(model, **options)
    metric.update(clips, pitches)
    return metric.summary()


def scores(saved, **names):
    return [row["score"] for row in saved["layers"] if names.items() <= row.items()]


def test_one_run_without_controls_ends_with_its_verdict(toy_speech, capsys):
    status, saved = run(toy_speech, "--duration", 0.3, "--bounds", "omega=0.3:2, r_slope=-0.01:inf", "--no-controls")
    bounds = {"omega": (0.3, 2), "r_slope": (-0.01, float("inf"))}
    expected = summary_of(toy_speech, notes.additive(PITCHES, sample_rate=16000, duration=0.3), bounds=bounds)
    assert status == 0
    assert scores(saved) == pytest.approx(expected.score.tolist(), rel=1e-3)
    assert capsys.readouterr().out.splitlines()[-1] == f"{toy_speech}, additive: {expected.verdict}"
    assert (saved["runs"][0]["verdict"], saved["pure_tones"]) == (expected.verdict, [])
    assert [saved["settings"][name] for name in ("model", "sound_font", "program")] == [str(toy_speech), None, None]
    assert {file.stem for file in Path("out").glob("*.png")} == {"helix", "depth", "periodicity", "intervals"}


def test_pure_tones_and_a_spectrogram_are_the_controls(toy_speech, capsys):
    _, saved = run(toy_speech, "--duration", 0.3, "--no-plots")
    printed = capsys.readouterr().out
    for record, harmonics in ((saved["runs"][0], 8), (saved["pure_tones"][0], 1)):
        clips = notes.additive(PITCHES, sample_rate=16000, harmonics=harmonics, duration=0.3)
        model = summary_of(toy_speech, clips)
        gain = model.compare(summary_of(notes.Spectrogram(sample_rate=16000), clips))
        assert record["beside_spectrogram"]["gain"] == pytest.approx(gain.gain.tolist(), abs=1e-3)
        assert (gain.control_strength > 0.2) == (harmonics == 8)
        assert f"{record['sound']}: {model.verdict}\nBeside a spectrogram of the same notes: {gain.verdict}" in printed


def test_several_models_hear_several_recorded_instruments(toy_speech, capsys):
    other = shutil.copytree(toy_speech, Path("other"))
    Path("in").mkdir()
    files = {}
    for family, harmonics in (("flute", 1), ("reed", 8)):
        files[family] = [Path(f"in/{family}_acoustic_001-{pitch:03}-100.wav") for pitch in range(59, 84)]
        clips = notes.additive(range(59, 84), sample_rate=22050, harmonics=harmonics, duration=0.2)
        for file, clip in zip(files[family], clips, strict=True):
            soundfile.write(file, clip.numpy(), 22050)
    Path("in/reed_acoustic_001-070-025.wav").write_text("not audio")
    status, saved = run(toy_speech, other, "--notes", "in", "--instrument", "flute", "--instrument", "reed")
    assert status == 1
    assert [(one["sound"], len(one["left_out"])) for one in saved["runs"]] == [("flute", 0), ("reed", 1)] * 2
    for family, paths in files.items():
        expected = summary_of(toy_speech, paths[1:]).score.tolist()
        assert scores(saved, model="other", sound=family) == pytest.approx(expected, rel=1e-3)
    assert "1 of 25 notes lie outside --pitches 60 83" in capsys.readouterr().err
    assert len(list(Path("out").glob("*.png"))) == 13


@pytest.mark.skipif(not FONT.exists(), reason="needs Debian's timgm6mb-soundfont")
def test_several_programs(toy_speech):
    pytest.importorskip("fluidsynth", exc_type=ImportError)
    _, saved = run("--sound-font", FONT, toy_speech, "--program", 0, "--program", 19, "--duration", 0.2, "--no-plots")
    organ = notes.sound_font(FONT, PITCHES, sample_rate=16000, program=19, duration=0.2)
    expected = summary_of(toy_speech, organ).score.tolist()
    assert scores(saved, sound="TimGM6mb program 19") == pytest.approx(expected, rel=1e-2)
    assert scores(saved, sound="TimGM6mb program 0") != pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("misspelt", "`extractor` must be"),
        ("byol-a --weights in", "belongs to one model"),
        ("--bounds omega=1", "--bounds must be like"),
        ("--bounds t0=0:1", "`bounds` must be one of"),
        ("--duration 0", "`duration` must be"),
        ("--sound-font absent.sf2", "does not exist"),
        ("--instrument flute", "need --notes"),
        ("--notes in --duration 2", "played whole"),
        ("--notes in", "NSynth's form"),
        ("--notes in --pattern .+", "has 1 within --pitches 60 83"),
        ("--notes in --pattern .+ --instrument oboe", "It has ['flute']"),
    ],
)
def test_mistakes_are_named_before_a_model_loads(options, message, capsys):
    Path("in/flute").mkdir(parents=True)
    Path("in/flute/C4.wav").touch()
    Path("empty").mkdir()
    assert run("empty", *options.split())[0] == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()
